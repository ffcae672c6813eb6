// One training step: load each pass, run it forward and backward, and update. Training and timing share this.
#pragma once

#include "dist/all_reduce.h"
#include "model/hyperparameters.h"
#include "report/profile.h"
#include "runtime/memory_plan.h"

// What is trained, on what, and within which budget. It owns none of them.
typedef struct {
    Engine *engine;
    const Budget *budget;
    const Hyperparameters *hyper;
    const Data *data; // NULL trains on random pixels
    Fit fit;
    uint64_t seed;
    bool fixed_size;  // Ignore `random` in the cfg.
    int subdivisions; // With subdivisions=auto, this is taken if it fits. It may be 0.
} Workload;

// How far a run has come. Everything random in the next step follows from this and the seed.
typedef struct {
    int64_t step;           // updates done
    int64_t optimiser_step; // those since the optimiser's state was zero
    uint64_t seen;          // images
} RunPosition;

enum { MOST_RUNNERS = 64 };

typedef struct {
    Workload work;
    int subdivisions;
    Share share;
    LoaderOptions loader_options;
    MemoryPlan memory;
    Loader *loader;
    Runner runners[MOST_RUNNERS], *runner; // for each input size that has come up, and the one in use
    AllReduce all_reduce;
    RunPosition queued;
    int outstanding; // steps queued and not yet collected
    int random_batches;
    Profiler profiler;
    Interrupt interrupt;
} Stepper;

// Plans the memory, and takes none. Free the stepper even after a failure.
bool stepper_plan(Stepper *stepper, Workload work, bool enforce_memory);
// Takes all the memory, and zeroes the optimiser's state. The parameters are the caller's to load.
bool stepper_prepare(Stepper *stepper);
void stepper_free(Stepper *stepper);

// The plan of a step. Step 0 stands for the run's largest.
PlanRequest request_for(const Stepper *stepper, int64_t step);
// Starts the next step. If any rank is interrupted, the step changes nothing on all.
Outcome stepper_queue(Stepper *stepper);
// Whether to collect a step before queueing another. A GPU keeps one in hand, so that it works while the team loads.
bool stepper_is_full(const Stepper *stepper);
// Waits for the oldest outstanding step. The report's loss is the mean over all ranks' images.
bool stepper_collect(Stepper *stepper, StepReport *report);
// ranks_sum(), with its time in the profile.
bool stepper_sum(Stepper *stepper, double *values, int count);
