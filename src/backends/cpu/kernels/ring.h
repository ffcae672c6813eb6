// What a depthwise layer keeps of its source while it moves down the rows.
#pragma once

#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/stencil.h"

// The last few rows of a sweep's source, counted through all its images. A row has a line of pixels for each vector of
// channels, where zeros on both sides stand for the padding.
typedef struct {
    int rows, vectors;
    int margin, width; // `margin` pixels lie before the source's first, and `width` counts them too.
    float *values;
    int end; // after the last row that was fetched
} Ring;

// An odd width keeps the lines out of each other's sets of the cache.
static inline Ring ring_of(const Map *map, int rows, int first, int end) {
    return (Ring){rows, divide_up(map->c, LANES), -first, .width = (end - first) | 1};
}

// Enough for any phase of the sweep.
static inline Ring ring_for(const Call *call, bool backward) {
    const Map *source = backward ? &call->raw : &call->in[0];
    const Window *window = &call->node->operation.window;
    int first = 0, end = source->w;
    for (int phase = 0; phase < (backward ? window->stride_x : 1); phase++) {
        Axis x = (backward ? backward_sweep(call, phase) : forward_sweep(call)).x;
        first = MIN(first, x.origin);
        end = MAX(end,
                  x.origin + ((int)round_up((size_t)x.count, STENCIL_RUN) - 1) * x.source_step + x.taps * x.tap_step);
    }
    return ring_of(source, MIN((window->size_y - 1) * window->dilation + 1, source->h), first, end);
}

static inline size_t ring_floats(const Ring *ring) {
    return (size_t)ring->rows * ring->vectors * ring->width * LANES;
}

static inline Destination ring_row(const Ring *ring, int row) {
    size_t line = (size_t)ring->width * LANES;
    return (Destination){ring->values + (size_t)(row % ring->rows) * ring->vectors * line + ring->margin * LANES, LANES,
                         line};
}

static inline Ring empty_ring(Ring ring, int source_width, float *values) {
    ring.values = values;
    for (int line = 0; line < ring.rows * ring.vectors; line++, values += ring.width * LANES) {
        zero_vectors(values, ring.margin * LANES);
        zero_vectors(values + (ring.margin + source_width) * LANES, (ring.width - ring.margin - source_width) * LANES);
    }
    return ring;
}
