#include "backends/cpu/kernels/partials.h"

static Blocks sum_blocks(const Partials *partials) {
    return blocks_of((int)partials->count, MAX(32768 / partials->part_count, 256), 16);
}

static void add_stretch(void *context, int task, int worker) {
    (void)worker;
    const Partials *partials = context;
    Range floats = block_at(sum_blocks(partials), task);
    int first = floats.first, count = floats.count;
    float *sum = partial_at(partials, 0) + first;
    for (int part = 1; part < partials->part_count; part++)
        copy_or_add(sum, partial_at(partials, part) + first, count, true);
    // The total comes last, so that a pass rounds alike whether it is a later subdivision or another rank's.
    copy_or_add(partials->total + first, sum, count, partials->add);
}

void queue_partials(Workspace *workspace, QueueStage stage, Partials *partials) {
    if (!partials->is_direct)
        ENQUEUE(workspace, stage, "add partial sums", sum_blocks(partials).count, add_stretch, partials);
}
