#include "backends/cpu/workspace.h"

void queue_work(Workspace *workspace, QueueStage stage, const char *name, Work work, size_t job_bytes) {
    if (workspace->queued_count == COUNT_OF(workspace->queued))
        run_queue(workspace);
    workspace->scratch.used = 0; // A worker runs one task at a time, so jobs may share it.
    if (work.count == 0)
        return;
    work.context = memcpy(workspace->jobs[workspace->queued_count], work.context, job_bytes);
    workspace->queued[workspace->queued_count++] = (Queued){stage, name, work};
}

bool queue_has(const Workspace *workspace, QueueStage stage) {
    for (int i = 0; i < workspace->queued_count; i++)
        if (workspace->queued[i].work.count > 0 && workspace->queued[i].stage == stage)
            return true;
    return false;
}

void release_shared(Workspace *workspace) {
    if (!queue_has(workspace, ANY_LATER_PHASE))
        workspace->shared.used = 0;
}

// One phase, of `first` and of the queued jobs of some stages.
static void run_phase(Workspace *workspace, const char *name, Work first, QueueStage from, QueueStage to) {
    static const char *const mixed_names[] = {
        [BEFORE_PRODUCTS] = "before products", [PRODUCTS] = "products", [AFTER_PRODUCTS] = "after products"};
    Work works[MOST_WORKS];
    int count = 0;
    if (first.count > 0)
        works[count++] = first;
    for (Queued *job = workspace->queued; job < workspace->queued + workspace->queued_count; job++) {
        if (job->stage < from || job->stage > to || job->work.count == 0)
            continue;
        if (count == 0)
            name = job->name;
        else if (from > FIRST_STAGE && from < ANY_LATER_PHASE && strcmp(name, job->name) != 0)
            name = mixed_names[from];
        works[count++] = job->work;
        job->work.count = 0;
    }
    if (count > 0 && !workspace->measuring)
        team_run_together(name, works, count);
    if (to == ANY_LATER_PHASE)
        workspace->queued_count = 0;
}

void run_urgent_jobs(Workspace *workspace) {
    for (QueueStage stage = FIRST_STAGE; stage < AFTER_PRODUCTS; stage++)
        run_phase(workspace, NULL, (Work){0}, stage, stage);
    if (queue_has(workspace, AFTER_PRODUCTS) || !queue_has(workspace, ANY_LATER_PHASE))
        run_phase(workspace, NULL, (Work){0}, AFTER_PRODUCTS, ANY_LATER_PHASE);
}

void launch_work(Workspace *workspace, const char *name, Work work) {
    run_urgent_jobs(workspace);
    if (work.count == 1) // It needs no team, so the later jobs wait for a phase that does.
        run_phase(workspace, name, work, AFTER_PRODUCTS, AFTER_PRODUCTS);
    else
        run_phase(workspace, name, work, ANY_LATER_PHASE, ANY_LATER_PHASE);
    workspace->scratch.used = 0;
}

void run_queue(Workspace *workspace) {
    run_urgent_jobs(workspace);
    run_phase(workspace, NULL, (Work){0}, ANY_LATER_PHASE, ANY_LATER_PHASE);
}
