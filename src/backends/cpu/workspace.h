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
// A stage starts when the one before it has ended. A node may leave a job of the first or the last stage to the next
// node. Such a job must not point to its Call, and one of the first stage must not use the shared stack.
typedef enum {
    FIRST_STAGE, // An epilogue, beside which the weights are prepared.
    BEFORE_PRODUCTS,
    PRODUCTS,
    AFTER_PRODUCTS,
    ANY_LATER_PHASE // Only the update needs the result.
} QueueStage;

enum { MOST_JOB_BYTES = 1024 };

typedef struct {
    QueueStage stage;
    const char *name;
    Work work;
} Queued;

typedef struct {
    bool measuring;
    Stack shared;
    Stack scratch; // Each worker has `most` floats of its own.
    Stack lasting; // from one pass to the next; see take_for_weights()
    int queued_count;
    Queued queued[MOST_WORKS - 1]; // A launch may take them along.
    max_align_t jobs[MOST_WORKS - 1][MOST_JOB_BYTES / sizeof(max_align_t)];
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

// Frees all of the shared stack, unless a queued job still needs it.
void release_shared(Workspace *workspace);

// Runs after the urgent jobs of the queue, and waits.
void launch_work(Workspace *workspace, const char *name, Work work);

static inline void launch(Workspace *workspace, const char *name, int count, Task *task, void *job) {
    launch_work(workspace, name, (Work){task, job, count, false});
}

// Each share's last task first. Passes over a tensor take turns in direction, so that each starts on what is in cache.
static inline void launch_backwards(Workspace *workspace, const char *name, int count, Task *task, void *job) {
    launch_work(workspace, name, (Work){task, job, count, true});
}

// Copies the job, to run at run_queue() or sooner. Queue the stages in their order, and long tasks first.
#define ENQUEUE(workspace, stage, name, count, task, job)                                                              \
    do {                                                                                                               \
        _Static_assert(sizeof *(job) <= MOST_JOB_BYTES, "raise MOST_JOB_BYTES");                                       \
        queue_work(workspace, stage, name, (Work){task, job, count, false}, sizeof *(job));                            \
    } while (0)

void queue_work(Workspace *workspace, QueueStage stage, const char *name, Work work, size_t job_bytes);
bool queue_has(const Workspace *workspace, QueueStage stage);
void run_queue(Workspace *workspace);
// Leaves the jobs for ANY_LATER_PHASE in the queue, where they would need a phase of their own.
void run_urgent_jobs(Workspace *workspace);
