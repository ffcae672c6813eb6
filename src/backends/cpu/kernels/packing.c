#include "backends/cpu/kernels/packing.h"

enum { TASK_ROWS = 16384 / PANEL };

void pack_rows(const Packing *packing, int group, int panel, Range rows, float *to) {
    const Window *window = &packing->call->node->operation.window;
    const float *weights = packing->call->parameters.weights;
    int first = panel * PANEL, count = MIN(PANEL, packing->outputs - first);
    size_t depth = (size_t)packing->depth, filter_size = (size_t)window->size_y * window->size_x * packing->outputs;
    if (!packing->backward) {
        transpose(to, PANEL, weights + (size_t)(group * packing->outputs + first) * depth + rows.first, depth, count,
                  rows.count);
        return;
    }
    for (int row = rows.first; row < rows.end;) {
        int tap = row / packing->channels, end = MIN(rows.end, (tap + 1) * packing->channels);
        const float *from = weights + (size_t)(group * packing->channels + row % packing->channels) * filter_size +
                            (size_t)weight_tap(&packing->sweep, window, tap) * packing->outputs + first;
        for (; row < end; row++, to += PANEL, from += filter_size) {
            UNROLLED_FOR (int line = 0; line < PANEL; line += LINE_FLOATS)
                __builtin_prefetch(from + 8 * filter_size + line);
            copy_vectors(to, from, count);
        }
    }
}

static void pack_task(void *context, int task, int worker) {
    (void)worker;
    const Packing *packing = context;
    Blocks blocks = blocks_of(packing->depth, TASK_ROWS, 8);
    Range rows = block_at(blocks, task % blocks.count);
    int group = task / blocks.count / packing->panels, panel = task / blocks.count % packing->panels;
    pack_rows(packing, group, panel, rows, packed_row(packing, group, panel, rows.first));
}

void queue_packing(Packing *packing) {
    const Call *call = packing->call;
    int panels = call->node->operation.window.groups * packing->panels;
    packing->values = take_for_weights(call, (size_t)panels * packing->depth * PANEL);
    if (!call->weights_ready)
        ENQUEUE(call->workspace, packing_stage(packing), "pack weights",
                panels * blocks_of(packing->depth, TASK_ROWS, 8).count, pack_task, packing);
}
