// The time profile: where a run's time goes. It is cheap enough to be always on.
#pragma once

#include "backends/backend.h"
#include "loader/options.h"

// Those before ACTIVITY_LOAD are the split that users see.
typedef enum {
    ACTIVITY_READ,
    ACTIVITY_DECODE,
    ACTIVITY_AUGMENT,
    ACTIVITY_UPLOAD,
    ACTIVITY_COMPUTE,  // the CPU's passes and update; beside a GPU, queueing them and waiting
    ACTIVITY_EXCHANGE, // waiting for other ranks
    ACTIVITY_VALIDATE,
    ACTIVITY_SAVE,
    ACTIVITY_OTHER,
    ACTIVITY_LOAD, // the first three together, which the main thread cannot tell apart
    ACTIVITY_COUNT,
    SPLIT_COUNT = ACTIVITY_LOAD
} Activity;

extern const char *const SPLIT_NAMES[SPLIT_COUNT];

// All in seconds.
typedef struct {
    double wall[ACTIVITY_COUNT]; // of the main thread
    double busy[ACTIVITY_COUNT]; // of the loader's tasks, summed over the threads; and of a GPU's uploads and kernels
    double cpu, kept_waiting;    // of all threads: on a core, and ready to run with no core to run on
    double sampled, in_tasks;    // the team's time in the steps whose tasks were timed, and the tasks' part of it
} Profile;

// Starts all zeros.
typedef struct {
    Profile profile;
    Activity current;
    double since;
    int64_t steps;
    double sampled_from; // negative unless this step's tasks are being timed
} Profiler;

// Ends the current activity and starts another. Returns the one that it ended.
Activity profiler_switch(Profiler *profiler, Activity next);
// From here on it is the team's observer, and passes the tasks on to an open trace.
void profiler_start(Profiler *profiler);
void profiler_step(Profiler *profiler, const StepReport *report);
// The profile so far. It has `cpu` and `kept_waiting` only `with_kernel`, which reads a file for each thread.
Profile profiler_read(Profiler *profiler, const LoaderUsage *loader, bool with_kernel);
Profile profile_since(Profile profile, const Profile *start);

double seconds_kept_waiting(void); // 0 on a kernel that does not count it
