// What follows a layer's products at once: the sums for its batch statistics or, where the call finishes, its epilogue.
// A kernel does this in its registers, unless the activation needs more of them than it has left.
#pragma once

#include "backends/cpu/kernels/activate.h"
#include "backends/cpu/kernels/epilogue.h"

typedef enum { ENDS_LATER, ENDS_WITH_SUMS, ENDS_RECTIFIED, ENDS_WITH_RELU6 } EndingKind;

// For some channels. Its arrays start at the first of them.
typedef struct {
    EndingKind kind;
    Finishes finishes;
    float *sums;
    size_t sums_stride;
} Ending;

static inline EndingKind finishing_kind(const Call *call) {
    if (CALLS_BLAS)
        return ENDS_LATER;
    Activation kind = call->node->operation.activation;
    return is_rectifier(kind) ? ENDS_RECTIFIED : kind == ACTIVATION_RELU6 ? ENDS_WITH_RELU6 : ENDS_LATER;
}

static inline Ending finishing_of(const Call *call, int channel) {
    Finishes all = finishes_of(call);
    return (Ending){finishing_kind(call),
                    .finishes = {all.means + channel, all.gains + channel, all.biases + channel, all.leak}};
}

// The arguments are take_products()'s, which the kernel must call itself if this ends later.
static inline Ending start_ending(const Call *call, const ChannelSums *sums, int row, Range channels, bool add) {
    if (call->finishes)
        return finishing_of(call, channels.first);
    if (!sums->values || CALLS_BLAS)
        return (Ending){.kind = ENDS_LATER};
    float *own = sums_row(sums, row) + channels.first;
    for (size_t i = 0; !add && i < 2; i++)
        memset(own + i * sums->stride, 0, (size_t)channels.count * sizeof *own);
    return (Ending){ENDS_WITH_SUMS, .sums = own, .sums_stride = sums->stride};
}

// One vector of channels, of which `channels` exist, in several pixels. `count` and `step` are constants.
INLINE void end_pixels(const Ending *ending, int channel, int channels, Vector *values, int count, int step) {
    if (ending->kind == ENDS_WITH_SUMS) {
        Vector total = values[0], squares = total * total;
        UNROLLED_FOR (int i = 1; i < count; i++)
            total += values[i * step], squares += values[i * step] * values[i * step];
        store_or_add(ending->sums + channel, total, channels, true);
        store_or_add(ending->sums + ending->sums_stride + channel, squares, channels, true);
        return;
    }
    Finish finish = finish_at(&ending->finishes, channel);
    UNROLLED_FOR (int i = 0; i < count; i++)
        values[i * step] = (values[i * step] - finish.mean) * finish.gain + finish.bias;
    if (ending->kind == ENDS_WITH_RELU6) {
        UNROLLED_FOR (int i = 0; i < count; i++)
            values[i * step] = value_of(ACTIVATION_RELU6, values[i * step]);
    } else if (ending->finishes.leak != 1) {
        UNROLLED_FOR (int i = 0; i < count; i++)
            values[i * step] = maximum(values[i * step], values[i * step] * finish.leak);
    }
}
