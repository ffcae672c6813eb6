// What Winograd's directions share: the transforms of pixels to points, and the products at the points.
#pragma once

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/winograd_pieces.h"

#define zero_pixel ISA_NAME(zero_pixel)
#define transform_inputs ISA_NAME(transform_inputs)
#define transform_deltas ISA_NAME(transform_deltas)
#define queue_shared_inputs ISA_NAME(queue_shared_inputs)
#define queue_shared_deltas ISA_NAME(queue_shared_deltas)
#define multiply_points ISA_NAME(multiply_points)
#define sweep_shares_inputs ISA_NAME(sweep_shares_inputs)
#define winograd_weight_deltas ISA_NAME(winograd_weight_deltas)

enum { POINTS = 36, MOST_CHANNELS = 8192, BLOCK_CHANNELS = 64 };

extern const float zero_pixel[MOST_CHANNELS + SLACK_FLOATS];

// A matrix for each point, and one such set for each block of channels.
typedef struct {
    float *values;
    size_t row_stride, point_stride, block_stride;
    bool shared; // by all tasks, and so not in this core's caches
    bool bypass; // A transform stores them past the caches.
} Points;

// [point][row][column]. Strides are an odd number of cache lines, so that points and rows fall in different sets.
static inline Points points_in_planes(int points, int rows, int columns) {
    size_t row_stride = round_up((size_t)columns, 16);
    if (row_stride >= 128)
        row_stride |= 16;
    size_t point_stride = (rows * row_stride) | 16;
    return (Points){NULL, row_stride, point_stride, .block_stride = points * point_stride};
}

// [row][point][column], which a transform writes in order.
static inline Points points_in_rows(int rows, int columns) {
    size_t point_stride = round_up((size_t)columns, 16), row_stride = (POINTS * point_stride) | 16;
    return (Points){NULL, row_stride, point_stride, .block_stride = rows * row_stride};
}

static inline Points points_at(Points layout, float *values) {
    layout.values = values;
    return layout;
}

static inline Points points_from(Points points, int block, int row, int point) {
    return points_at(points, points.values + block * points.block_stride + row * points.row_stride +
                                 point * points.point_stride);
}

// One row of the 6 x 6 points, for some tiles of points_in_rows().
static inline void look_at_points(Lookahead *ahead, Points points, int block, Range tiles, int y) {
    lookahead_add_span(ahead, (Span){points_from(points, block, tiles.first, 6 * y).values, tiles.count,
                                     6 * (int)points.point_stride, points.row_stride});
}

// A row for each tile.
void transform_inputs(const Pieces *pieces, const Stretch *stretch, Range tiles, Points to);
void transform_deltas(const Pieces *pieces, Taps taps, Range tiles, Range filters, Points to);
// The same for all tiles, once for all tasks.
Points queue_shared_inputs(Workspace *workspace, const Pieces *pieces, const Stretches *stretches);
Points queue_shared_deltas(Workspace *workspace, const Pieces *pieces, Blocks filters);

// At the points that the taps need, of 6 rows of them or 1.
void multiply_points(Product product, Taps taps, int rows, Points a, Points b, size_t panel_stride, Points c,
                     Lookahead *ahead);

// winograd_sweep.c. A sweep shares either its inputs or its weights.
bool sweep_shares_inputs(const Call *call, const Pieces *pieces);
// winograd_weights.c. If it transforms raw's delta as the input's delta needs it, it returns those points.
Points winograd_weight_deltas(const Call *call);
