// The process's one team of threads. The loader, BLAS and the kernels all run as its tasks, which is what makes
// --threads the whole budget.
#pragma once

#include <stdbool.h>

enum { MAX_THREADS = 1024 };

// `worker` is below team_size() and picks scratch memory. Results must depend on `task` alone.
typedef void Task(void *context, int task, int worker);
// Records an error and returns false when it fails.
typedef bool FallibleTask(void *context, int task, int worker);

void team_resize(int threads); // the calling thread included
int team_size(void);
// Starts the threads now. libgomp ends the process where it cannot; with `try_first`, this fails instead.
bool team_start(bool try_first);

// Runs tasks 0 to count - 1 and waits for them. `name` is a literal for the trace.
// Called from a task, it runs them all on that thread, as worker 0.
void team_run(const char *name, int count, Task *task, void *context);
// After a failure later tasks may be skipped. The error is that of the lowest task that failed.
bool team_try(const char *name, int count, FallibleTask *task, void *context);

// The same for many small items, such as files, of which a task takes `per_task`. `task` gets each item's number.
// It reports its progress under `name`.
bool team_try_each(const char *name, int count, int per_task, FallibleTask *task, void *context);

typedef struct {
    Task *task;
    void *context;
    int count;
    bool backwards; // Each worker starts at the end of its share.
} Work;

enum { MOST_WORKS = 16 };

// The same for independent works, with the long tasks first. Each worker starts with its own share of neighbouring
// tasks, so that it meets the same data in every phase. Then it helps the others.
void team_run_together(const char *name, const Work *works, int count);

// In a task: whether this worker has just done the task before it, so that its scratch memory still holds that one's.
bool team_follows_on(void);

// Told of every task on the thread that ran it. `phase` counts the calls above; times are clock_seconds().
typedef void TaskObserver(const char *name, unsigned phase, int worker, double start, double end);
void team_observe(TaskObserver *observer);
