// Sums over a layer's pixels, and the numbers for each channel that its epilogue needs from them.
#pragma once

#include "backends/cpu/kernels/vector.h"

#define add_to_sums ISA_NAME(add_to_sums)
#define sum_raw ISA_NAME(sum_raw)
#define find_gains ISA_NAME(find_gains)
#define give_parameter_deltas ISA_NAME(give_parameter_deltas)

// Two sums for each channel, in rows that tasks fill separately: for batch norm, of `raw` and of its squares. A
// convolution takes them while its output is still in cache. Without batch statistics `values` is NULL.
typedef struct {
    float *values;
    int rows, channels;
    size_t stride;
} ChannelSums;

static inline ChannelSums take_sums(Workspace *workspace, int rows, int channels) {
    size_t stride = round_up((size_t)channels, 16) + 16;
    return (ChannelSums){take_shared(workspace, 2 * stride * (size_t)rows), rows, channels, stride};
}

static inline bool wants_statistics(const Call *call) {
    return call->node->operation.batch_norm && call->node->learns;
}

static inline ChannelSums take_statistics(const Call *call, int rows) {
    return wants_statistics(call) ? take_sums(call->workspace, rows, call->raw.c) : (ChannelSums){0};
}

// The second sums follow the first at sums->stride.
static inline float *sums_row(const ChannelSums *sums, int row) {
    return sums->values + 2 * sums->stride * (size_t)row;
}

static inline float *zeroed_sums_row(const ChannelSums *sums, int row) {
    return memset(sums_row(sums, row), 0, 2 * sums->stride * sizeof(float));
}

// Takes in some pixels and channels of a map. The first call for those channels in a row has `add` false.
void add_to_sums(const ChannelSums *sums, int row, const Map *map, Range pixels, Range channels, bool add);
// In a pass of its own.
ChannelSums sum_raw(const Call *call);

// Before the activation a value is (raw - mean) * gain + bias. Its delta g becomes raw's delta as
// gain * g + (raw - mean) * tilt + shift, where the last two carry the batch statistics' part.
typedef struct {
    float *means, *gains, *inverse_deviations, *tilts, *shifts;
} Coefficients;

// Not while the workspace is measured, when nothing is kept.
static inline Coefficients coefficients_of(const Call *call) {
    float *kept = call->kept;
    size_t stride = kept_floats(call->node) / KEPT_ARRAYS;
    return (Coefficients){kept, kept + stride, kept + 2 * stride, kept + 3 * stride, kept + 4 * stride};
}

// Gives the first three coefficients, and the batch's statistics as deltas.
void find_gains(const Call *call, const ChannelSums *statistics);
// Gives the last two, and the deltas of biases and scales, from the sums of g and of g * (raw - mean).
void give_parameter_deltas(const Call *call, const ChannelSums *sums);
