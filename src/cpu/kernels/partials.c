#include "cpu/kernels/partials.h"

enum { SUM_TASK_FLOATS = 2048 };

static void add_stretch(void *context, int task, int worker) {
    (void)worker;
    const Partials *partials = context;
    size_t first = (size_t)task * SUM_TASK_FLOATS;
    int count = (int)MIN(SUM_TASK_FLOATS, partials->count - first);
    for (int part = 0; part < partials->part_count; part++)
        copy_or_add(partials->total + first, partial_at(partials, part) + first, count, partials->add || part > 0);
}

void add_partials(Workspace *workspace, Partials *partials) {
    if (partials->part_count > 1)
        launch(workspace, "add partial sums", (int)(round_up(partials->count, SUM_TASK_FLOATS) / SUM_TASK_FLOATS),
               add_stretch, partials);
}
