// Each part is one task, inside which the kernels run their own tasks alone.
#include "backends/cpu/parts.h"

typedef struct {
    Device *device;
    const Program *program;
    int first_part;
} PartsJob;

static void part_task(void *context, int task, int worker) {
    const PartsJob *job = context;
    const Program *program = job->program;
    Workspace own = program->workspace;
    own.shared.start += (size_t)worker * program->part_shared;
    own.scratch.start += (size_t)worker * own.scratch.most;
    Turn turn = {&own, (job->first_part + task) * program->plan->parts.images, worker};
    for (int i = 0; i < program->plan->parts.nodes; i++)
        run_kernel(job->device, program, turn, i, false);
}

// The whole team takes a part while the weights are not prepared, or if it has outgrown the plan.
void run_parts(Device *device, const Program *program) {
    const Parts *parts = &program->plan->parts;
    int count = program->plan->batch / parts->images;
    PartsJob job = {device, program, 0};
    for (; job.first_part < count && (!device->ready_nodes || team_size() > parts->workers); job.first_part++) {
        part_task(&job, 0, 0);
        device->ready_nodes = MAX(device->ready_nodes, parts->nodes);
    }
    team_run("parts", count - job.first_part, part_task, &job);
}
