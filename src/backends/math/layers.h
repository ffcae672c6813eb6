// Index maps and random choices of the layers that only move values.
#pragma once

#include "backends/math/random.h"

typedef struct {
    int y, x, c;
} Position;

// The key of everything random that `layer` does to the run's `sample`th image.
SHARED uint64_t layer_key(uint64_t seed, int layer, uint64_t sample) {
    return random_at(random_stream(seed, RANDOM_LAYER, sample).key, (uint64_t)layer);
}

// `element` counts through one image in HWC order. The hash is 32-bit, so that it runs in vector lanes.
SHARED bool dropout_keeps(uint64_t key, uint32_t element, float probability) {
    uint32_t z = (uint32_t)key + element * 0x9E3779B9U;
    z = (z ^ (z >> 16)) * 0x85EBCA6BU + (uint32_t)(key >> 32);
    z = (z ^ (z >> 13)) * 0xC2B2AE35U;
    return (float)(int32_t)((z ^ (z >> 16)) >> 8) >= probability * 16777216.0f;
}

// Output (y, x) of a [crop] reads input (top + y, left + x), with x counted from the right when it flips.
typedef struct {
    int top, left;
    bool flip;
} CropWindow;

SHARED CropWindow crop_window(uint64_t key, int spare_rows, int spare_columns, bool may_flip, bool training) {
    CropWindow window = {spare_rows / 2, spare_columns / 2, false};
    if (training) {
        Random random = {key, 0};
        window.top = (int)random_below(&random, (uint64_t)spare_rows + 1);
        window.left = (int)random_below(&random, (uint64_t)spare_columns + 1);
        window.flip = may_flip && random_coin(&random);
    }
    return window;
}

// Where darknet's [reorg] reads `out` from in its h x w x c input. It is a permutation, but not space-to-depth: darknet
// reinterprets its CHW buffers on both sides, and YOLOv2's weights were trained that way.
SHARED Position reorg_source(Position out, int h, int w, int c, int stride) {
    int flat = (out.c * (h / stride) + out.y) * (w / stride) + out.x;
    int x = flat % w, y = flat / w % h, k = flat / (w * h);
    int planes = c / (stride * stride), phase = k / planes;
    int source = ((k % planes) * h * stride + y * stride + phase / stride) * w * stride + x * stride + phase % stride;
    Position in = {source / w % h, source % w, source / (w * h)};
    return in;
}

// Whether a shortcut adds anything at (y, x) of its output, and if so from which pixel of its source. A source k times
// wider is read at every kth pixel; one k times narrower adds at every kth pixel.
SHARED bool shortcut_source(int out_w, int source_h, int source_w, int *y, int *x) {
    int read_step = source_w > out_w ? source_w / out_w : 1, write_step = out_w > source_w ? out_w / source_w : 1;
    if (*y % write_step || *x % write_step)
        return false;
    *y = *y / write_step * read_step;
    *x = *x / write_step * read_step;
    return *y < source_h && *x < source_w;
}
