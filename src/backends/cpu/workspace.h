// Working memory for the kernels, and the way they start tasks.
//
// A kernel takes what it needs as it goes. To learn the sizes before the first step, the device runs the same code
// while `measuring`: then nothing is handed out and no task runs, so a kernel touches memory only inside its tasks.
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/team.h"

#include <string.h>

// Vector loads may read this far past the end of any array, and every allocation leaves room for that.
enum { SLACK_FLOATS = 64 };

typedef struct {
    float *start;
    size_t used, most; // floats
} Stack;

// Independent work shares a phase, so that there are fewer waits, and short tasks fill the gaps that long ones leave.
// A stage starts when the one before it has ended.
typedef enum { RAW_DELTA, BEFORE_PRODUCTS, PRODUCTS, AFTER_PRODUCTS, QUEUE_STAGES } QueueStage;

enum { MOST_QUEUED = 16, MOST_JOB_BYTES = 1024 };

typedef struct {
    QueueStage stage;
    const char *name;
    int count;
    Task *task;
    max_align_t job[MOST_JOB_BYTES / sizeof(max_align_t)];
} Queued;

typedef struct {
    bool measuring;
    Stack shared;
    Stack scratch; // Each worker has `most` floats of its own.
    Stack lasting; // from one pass to the next; see take_for_weights()
    int queued_count;
    Queued queued[MOST_QUEUED];
} Workspace;

typedef struct {
    float *first;
    size_t worker_stride;
} Scratch;

static inline float *take_from(const Workspace *workspace, Stack *stack, size_t floats) {
    size_t offset = stack->used;
    stack->used += round_up(floats, 16) + SLACK_FLOATS;
    if (!workspace->measuring)
        return stack->start + offset;
    stack->most = MAX(stack->most, stack->used);
    return NULL;
}

static inline float *take_shared(Workspace *workspace, size_t floats) {
    return take_from(workspace, &workspace->shared, floats);
}

// For the tasks that are launched or queued next.
static inline Scratch take_scratch(Workspace *workspace, size_t floats) {
    return (Scratch){take_from(workspace, &workspace->scratch, floats), workspace->scratch.most};
}

static inline float *scratch_of(Scratch scratch, int worker) {
    return scratch.first + (size_t)worker * scratch.worker_stride;
}

static inline void launch(Workspace *workspace, const char *name, int count, Task *task, void *job) {
    if (!workspace->measuring)
        team_run(name, count, task, job);
    workspace->scratch.used = 0;
}

typedef struct {
    Task *task;
    void *job;
    int count;
} Reversal;

static inline void reversed_task(void *context, int task, int worker) {
    const Reversal *reversal = context;
    reversal->task(reversal->job, reversal->count - 1 - task, worker);
}

// Last task first. Passes over one tensor take turns in direction, so that each starts on what is still in cache.
static inline void launch_backwards(Workspace *workspace, const char *name, int count, Task *task, void *job) {
    launch(workspace, name, count, reversed_task, &(Reversal){task, job, count});
}

// Copies the job, to run at run_queue() or sooner. Queue the stages in their order, and long tasks first.
#define ENQUEUE(workspace, stage, name, count, task, job)                                                              \
    do {                                                                                                               \
        _Static_assert(sizeof *(job) <= MOST_JOB_BYTES, "raise MOST_JOB_BYTES");                                       \
        memcpy(queue_place(workspace, stage, name, count, task), job, sizeof *(job));                                  \
    } while (0)

void *queue_place(Workspace *workspace, QueueStage stage, const char *name, int count, Task *task);
void run_queue(Workspace *workspace);
