#include "backends/cpu/kernels/partials.h"

enum { SUM_TASK_FLOATS = 2048 };

static void add_stretch(void *context, int task, int worker) {
    (void)worker;
    const Partials *partials = context;
    size_t first = (size_t)task * SUM_TASK_FLOATS;
    int count = (int)MIN(SUM_TASK_FLOATS, partials->count - first);
    float *sum = partial_at(partials, 0) + first;
    for (int part = 1; part < partials->part_count; part++)
        copy_or_add(sum, partial_at(partials, part) + first, count, true);
    // The total comes last, so that a pass rounds alike whether it is a later subdivision or another rank's.
    copy_or_add(partials->total + first, sum, count, partials->add);
}

void queue_partials(Workspace *workspace, const Partials *partials) {
    if (partials->part_count > 1)
        ENQUEUE(workspace, AFTER_PRODUCTS, "add partial sums",
                (int)(round_up(partials->count, SUM_TASK_FLOATS) / SUM_TASK_FLOATS), add_stretch, partials);
}
