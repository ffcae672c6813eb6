// Cuts the update into tasks.
#include "backends/cpu/program.h"

enum { UPDATE_TASK_FLOATS = 1 << 14 };

typedef struct {
    UpdateCall call;
    const Kernels *kernels;
    const Plan *plan;
} UpdateJob;

// A task takes a stretch of the state, whichever segments that holds.
static void update_stretch(void *context, int task, int worker) {
    (void)worker;
    const UpdateJob *job = context;
    size_t first = job->plan->segments[0].offset + (size_t)task * UPDATE_TASK_FLOATS, end = first + UPDATE_TASK_FLOATS;
    for (int i = 0; i < job->plan->segment_count && job->plan->segments[i].offset < end; i++) {
        Segment part = job->plan->segments[i];
        size_t part_end = MIN(part.offset + part.count, end);
        part.offset = MAX(part.offset, first);
        part.count = part_end - part.offset;
        if (part_end > part.offset)
            job->kernels->update(&job->call, &part);
    }
}

bool cpu_update(Device *device, Program *program, const Update *settings) {
    const Plan *plan = program->plan;
    UpdateJob job = {.call.update = settings, .kernels = device->kernels, .plan = plan};
    if (device->last_program != program) // Its own lasting memory is for layers that it does not update.
        device->last_program = NULL;
    memcpy(job.call.states, device->states, sizeof device->states);
    if (plan->segment_count > 0) {
        const Segment *last = &plan->segments[plan->segment_count - 1];
        size_t floats = last->offset + last->count - plan->segments[0].offset;
        team_run("update", (int)(round_up(floats, UPDATE_TASK_FLOATS) / UPDATE_TASK_FLOATS), update_stretch, &job);
    }
    device->uncollected[device->updates++ % 2] = device->loss;
    return true;
}
