// Darknet's augmentation: chooses how a sample is put together, and paints it.
#pragma once

#include "backends/math/random.h"
#include "image/pixels.h"
#include "loader/store.h"

typedef enum { MIX_NONE, MIX_MIXUP, MIX_CUTMIX, MIX_MOSAIC } Mix;

// One training sample, while it is being made.
typedef struct {
    const Augmentation *augmentation;
    const PixelKernels *kernels;
    bool detector;
    Worker *worker;
    Random random;
    Image canvas;
    Truth *truths;
    int max_truths, truth_count;
    float spread[2]; // With tiles, how many of those the next image is wide and high; else zeros.

    Mix mix;
    Area cut;       // a cutmix's rectangle; its top left corner is a mosaic's meeting point
    int part;       // the images added so far
    int boxes_seen; // those that found no row included
} Sample;

// Sets `mix` and `cut`, and returns how many images the sample takes: at most MAX_MIXED_LABELS.
int sample_begin(Sample *sample);
// Both fail only when memory runs out.
bool sample_add(Sample *sample, const Image *image, const Truth *truths, int count,
                int regions); // The regions follow the truths.
bool sample_finish(Sample *sample);
// The WindowFinder for the next image of a sample, which is its context.
Area sample_window(const void *context, const Image *image);

// The smallest that an image may be decoded, without losing detail that the network would see.
DecodeTarget training_target(const LoaderOptions *options, bool detector);
// Such as "flip, hue 0.1, mosaic", or "none". It leaves out the keys that this kind of network ignores.
void describe_augmentation(const Augmentation *augmentation, bool detector, char *text, size_t capacity);
