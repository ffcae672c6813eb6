#include "backends/cpu/workspace.h"

void *queue_place(Workspace *workspace, QueueStage stage, const char *name, int count, Task *task) {
    if (workspace->queued_count == MOST_QUEUED)
        run_queue(workspace);
    Queued *place = &workspace->queued[workspace->queued_count++];
    place->stage = stage, place->name = name, place->count = count, place->task = task;
    workspace->scratch.used = 0; // A worker runs one task at a time, so jobs may share it.
    return place->job;
}

static void queued_task(void *context, int task, int worker) {
    Queued **member = context;
    for (; task >= (*member)->count; member++)
        task -= (*member)->count;
    (*member)->task((*member)->job, task, worker);
}

void run_queue(Workspace *workspace) {
    static const char *const mixed_names[QUEUE_STAGES] = {"epilogue delta", "before products", "products",
                                                          "after products"};
    for (QueueStage stage = 0; stage < QUEUE_STAGES && !workspace->measuring; stage++) {
        Queued *members[MOST_QUEUED];
        const char *name = NULL;
        int member_count = 0, tasks = 0;
        for (Queued *job = workspace->queued; job < workspace->queued + workspace->queued_count; job++) {
            if (job->stage != stage)
                continue;
            name = !name || strcmp(name, job->name) == 0 ? job->name : mixed_names[stage];
            members[member_count++] = job;
            tasks += job->count;
        }
        if (tasks > 0)
            team_run(name, tasks, queued_task, members);
    }
    workspace->queued_count = 0;
}
