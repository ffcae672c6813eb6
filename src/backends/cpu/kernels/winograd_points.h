// What Winograd's directions share.
#pragma once

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/winograd_pieces.h"

#define zero_pixel ISA_NAME(zero_pixel)
#define transform_inputs ISA_NAME(transform_inputs)
#define multiply_points ISA_NAME(multiply_points)
#define winograd_weight_deltas ISA_NAME(winograd_weight_deltas)

enum { POINTS = 36, MOST_CHANNELS = 8192, BLOCK_CHANNELS = 64 };

extern const float zero_pixel[MOST_CHANNELS + SLACK_FLOATS];

// A matrix for each point.
typedef struct {
    float *values;
    size_t row_stride, point_stride;
    bool shared; // by all tasks, and so not in this core's caches
} Points;

// Both strides are an odd number of cache lines, so that the 36 points, or a product's rows, fall in different sets.
static inline Points points_for(int rows, int columns) {
    size_t row_stride = round_up((size_t)columns, 16);
    if (row_stride >= 128)
        row_stride |= 16;
    return (Points){NULL, row_stride, (rows * row_stride) | 16, false};
}

static inline size_t points_floats(Points points) {
    return POINTS * points.point_stride;
}

static inline Points points_at(Points layout, float *values) {
    layout.values = values;
    return layout;
}

// A row for each tile.
void transform_inputs(const Pieces *pieces, const Stretch *stretch, Range tiles, Points to);
void multiply_points(Product product, Taps taps, Points a, Points b, size_t panel_stride, Points c, Lookahead *ahead);
void winograd_weight_deltas(const Call *call); // winograd_weights.c
