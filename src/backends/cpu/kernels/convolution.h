// The ways to compute a convolution. The choice depends on the layer's shape alone.
#pragma once

#include "backends/cpu/kernels/epilogue.h"

#define with_streamed_neighbours ISA_NAME(with_streamed_neighbours)
#define direct_method ISA_NAME(direct_method)
#define direct_sweep ISA_NAME(direct_sweep)
#define winograd_method ISA_NAME(winograd_method)
#define depthwise_method ISA_NAME(depthwise_method)
#define pointwise_method ISA_NAME(pointwise_method)
#define connected_method ISA_NAME(connected_method)
#define stem_method ISA_NAME(stem_method)
#define grouped_method ISA_NAME(grouped_method)

// A method has either a backward function in which `raw` holds its delta, or one that streams (epilogue.h).
// Each may leave its work in the queue.
// Whether a streaming one suits a layer must not depend on LANES: its neighbour may run another build, and asks too.
typedef struct {
    bool (*suits)(const Call *call);
    ChannelSums (*forward)(const Call *call);
    void (*backward)(const Call *call); // It gives the weights' deltas, and the input's if that has one.
    ChannelSums (*streamed_backward)(const Call *call); // It returns the producer's sums.
    bool streams_pool;                                  // It does so through a fused pool too.
    bool can_finish;                                    // See Call.finishes.
    // It does not stream, and yet applies its producer's epilogue, and gives that one's deltas. It does this, and
    // finishes, in its registers, where only a rectifier has room.
    bool takes_producer;
} Method;

// Keeps a neighbour only where the earlier of the two leaves its epilogue to the later.
Call with_streamed_neighbours(const Call *call);

extern const Method direct_method, winograd_method, depthwise_method, pointwise_method, grouped_method, stem_method,
    connected_method;

// The batch that a choice is made for. Outside training the real one has no say, so that an image's result does not
// depend on it.
static inline int deciding_batch(const Call *call) {
    return call->plan->training ? call->raw.n : 8;
}

// One dimension of a sweep: place i of `count` writes target position first + i * target_step, from the source
// positions origin + i * source_step + j * tap_step, with the weights at first_weight + j * weight_step, for j < taps.
typedef struct {
    int count, first, target_step;
    int origin, source_step;
    int taps, tap_step;
    int first_weight, weight_step;
} Axis;

// Forward is one sweep over the output. The input's delta takes one for each phase of the stride, so that it too
// gathers from its source, and every value has one writer.
typedef struct {
    Map source, target;
    Axis y, x;
    bool add;
    const Call *source_producer, *target_producer; // The map is that call's `raw`, and still needs its epilogue.
} Sweep;

ChannelSums direct_sweep(const Call *call, Sweep sweep, bool backward);

static inline Axis forward_axis(int count, int size, int stride, const Window *window) {
    return (Axis){count, 0, 1, -window->pad, stride, size, window->dilation, 0, 1};
}

static inline Sweep forward_sweep(const Call *call) {
    const Window *window = &call->node->operation.window;
    return (Sweep){*stored_input(call), call->raw, forward_axis(call->raw.h, window->size_y, window->stride_y, window),
                   forward_axis(call->raw.w, window->size_x, window->stride_x, window),
                   .source_producer = call->producer};
}

// Input position p met weight j at output position (p + pad - j * dilation) / stride, where that is whole.
static inline Axis backward_axis(int length, int phase, int size, int stride, const Window *window) {
    Axis axis = {divide_up(MAX(length - phase, 0), stride), phase, stride, 0, 1, 0, 1, 0, 0};
    for (int j = size - 1; j >= 0; j--) {
        int reach = phase + window->pad - j * window->dilation;
        if (reach % stride != 0)
            continue;
        if (axis.taps == 0) {
            axis.origin = reach / stride;
            axis.first_weight = j;
        } else if (axis.taps == 1) {
            axis.tap_step = reach / stride - axis.origin;
            axis.weight_step = j - axis.first_weight;
        }
        axis.taps++;
    }
    return axis;
}

static inline int phase_count(const Call *call) {
    return call->node->operation.window.stride_y * call->node->operation.window.stride_x;
}

static inline Sweep backward_sweep(const Call *call, int phase) {
    const Window *window = &call->node->operation.window;
    const Map *target = call->in_delta[0].n ? &call->in_delta[0] : &call->in[0]; // whose shape still counts
    return (Sweep){call->raw, *target,
                   backward_axis(target->h, phase / window->stride_x, window->size_y, window->stride_y, window),
                   backward_axis(target->w, phase % window->stride_x, window->size_x, window->stride_x, window),
                   .add = call->node->in[0].add};
}

// Which of the window's weights a sweep's tap uses, counting both in reading order.
static inline int weight_tap(const Sweep *sweep, const Window *window, int tap) {
    return (sweep->y.first_weight + tap / sweep->x.taps * sweep->y.weight_step) * window->size_x +
           sweep->x.first_weight + tap % sweep->x.taps * sweep->x.weight_step;
}
