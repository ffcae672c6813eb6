// The depthwise layers' inner loops: a window, or a part of a large one, along a row of pixels.
#pragma once

#include "backends/cpu/kernels/ending.h"

#define apply_stencil ISA_NAME(apply_stencil)

enum {
    STENCIL_WIDTH = 5, // taps, at most
    STENCIL_HEIGHT = 7,
    STENCIL_RUN = 4,      // Pixels go this many at a time, so the sources must reach to the end of the last run.
    MOST_STENCIL_STEP = 2 // unless its width is 1
};

typedef enum {
    GIVE_TARGET,
    GIVE_WEIGHTS // Adds to the weights. The target is only read, and is zero from `count` to the end of the last run.
} StencilAim;

// Pixel i of the target meets pixels i * step + j of each source, for j below `width`.
typedef struct {
    int height, width, step;
    int count, channels;
    int members; // A channel meets each member of its group in turn. There is a power of two of them.
    const float *sources[STENCIL_HEIGHT]; // Each vector of channels has a line of pixels,
    size_t source_line;                   // this many floats after the one before.
    Destination target;
    float *weights;
    ptrdiff_t weights_across, weights_down, member_weights;
    float *spare;          // for `count` vectors, up to the end of the last run
    bool add;              // to the target
    Ending ending;         // of the target, which only a stencil that covers a whole window may have
    const float *ahead[2]; // to be fetched meanwhile: as much as the step makes of the source, and of the target
} Stencil;

void apply_stencil(const Stencil *stencil, StencilAim aim);
