// A sweep's weights in the order that its products read them: [group][panel][tap][source channel][PANEL].
#pragma once

#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/gemm.h"

#define pack_rows ISA_NAME(pack_rows)
#define queue_packing ISA_NAME(queue_packing)

typedef struct {
    const Call *call;
    Sweep sweep;
    bool backward;
    int channels, depth, outputs, panels; // of each group
    float *values;
} Packing;

static inline Packing packing_of(const Call *call, Sweep sweep, bool backward) {
    int groups = call->node->operation.window.groups, channels = sweep.source.c / groups;
    int outputs = sweep.target.c / groups;
    return (Packing){
        call, sweep, backward, channels, sweep.y.taps * sweep.x.taps * channels, outputs, divide_up(outputs, PANEL),
        NULL};
}

// The weights wait for nothing, so they join the first stage that has other work.
static inline QueueStage packing_stage(const Packing *packing) {
    return queue_has(packing->call->workspace, FIRST_STAGE) ? FIRST_STAGE : BEFORE_PRODUCTS;
}

static inline float *packed_row(const Packing *packing, int group, int panel, int row) {
    return packing->values + ((size_t)(group * packing->panels + panel) * packing->depth + row) * PANEL;
}

// The layer's own weights for some of the sweep's channels and outputs, without groups.
static inline Span unpacked_weights(const Packing *packing, Range channels, Range outputs) {
    const Call *call = packing->call;
    Range filters = packing->backward ? channels : outputs, inputs = packing->backward ? outputs : channels;
    int taps = call->node->operation.window.size_y * call->node->operation.window.size_x;
    size_t stride = (size_t)call->in[0].c;
    return (Span){call->parameters.weights + filters.first * stride * taps + inputs.first, filters.count * taps,
                  inputs.count, stride};
}

// Some rows of one panel, for a task.
void pack_rows(const Packing *packing, int group, int panel, Range rows, float *to);
// All of it, into `values`.
void queue_packing(Packing *packing);
