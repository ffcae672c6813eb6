// What follows a layer's products: bias or batch norm, the activation and a fused pool, forward and backward.
#ifndef CPU_KERNELS_EPILOGUE_H
#define CPU_KERNELS_EPILOGUE_H

#include "cpu/kernels/vector.h"

#define add_to_sums ISA_NAME(add_to_sums)
#define sum_raw ISA_NAME(sum_raw)
#define epilogue_forward ISA_NAME(epilogue_forward)
#define epilogue_backward ISA_NAME(epilogue_backward)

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

// Takes in some pixels and channels of a map. The first call for those channels in a row has `add` false.
void add_to_sums(const ChannelSums *sums, int row, const Map *map, Range pixels, Range channels, bool add);
// In a pass of its own.
ChannelSums sum_raw(const Call *call);

// From `raw` to `out`.
void epilogue_forward(const Call *call, const ChannelSums *statistics);
// Replaces `raw` with its delta, and gives the deltas of all parameters but the weights.
void epilogue_backward(const Call *call);

#endif
