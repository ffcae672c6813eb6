// Working memory for the kernels, and the way they start tasks.
//
// A kernel takes what it needs as it goes. To learn the sizes before the first step, the device runs the same code
// while `measuring`: then nothing is handed out and no task runs, so a kernel touches memory only inside its tasks.
#ifndef CPU_WORKSPACE_H
#define CPU_WORKSPACE_H

#include "base/error.h"
#include "base/memory.h"
#include "base/team.h"

// Vector loads may read this far past the end of any array, and every allocation leaves room for that.
enum { SLACK_FLOATS = 64 };
// Enough to keep 32 to 64 workers busy. Never derived from the thread count: sums are cut where tasks are.
enum { TASK_TARGET = 128 };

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

// Items cut into blocks of one size, but for the last.
typedef struct {
    int total, size, count;
} Blocks;

typedef struct {
    int first, end, count;
} Range;

// Blocks of at most about `most` items, as even as `multiple` allows.
static inline Blocks blocks_of(int total, int most, int multiple) {
    int size = (int)round_up((size_t)divide_up(MAX(total, 1), divide_up(MAX(total, 1), most)), (size_t)multiple);
    return (Blocks){total, size, divide_up(total, size)};
}

// Up to `tasks` blocks, but none so small that starting it costs more than doing it.
static inline Blocks blocks_for_tasks(int total, int tasks, int least, int multiple) {
    return blocks_of(total, MAX(divide_up(total, MAX(tasks, 1)), MAX(least, 1)), multiple);
}

static inline Range block_at(Blocks blocks, int index) {
    int first = index * blocks.size, count = MIN(blocks.size, blocks.total - first);
    return (Range){first, first + count, count};
}

#endif
