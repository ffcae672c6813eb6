// Working memory for the kernels, and the way they start tasks.
//
// A kernel takes what it needs as it goes. To learn the sizes before the first step, the device runs the same code
// while `measuring`: then nothing is handed out and no task runs, so a kernel touches memory only inside its tasks.
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/team.h"

// Vector loads may read this far past the end of any array, and every allocation leaves room for that.
enum { SLACK_FLOATS = 64 };

typedef struct {
    float *start;
    size_t used, most; // floats
} Stack;

typedef struct {
    bool measuring;
    Stack shared;
    Stack scratch; // Each worker has `most` floats of its own.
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

// For the next launch only.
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
