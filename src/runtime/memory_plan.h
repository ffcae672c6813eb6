// What a job needs of the host's memory and the device's. It is compared with the budget before any of it is taken.
#pragma once

#include "data/data.h"
#include "data/loader.h"
#include "runtime/engine.h"

typedef struct {
    size_t host, device; // bytes; the CPU's are all the host's
    size_t full_cache;   // what would hold every training image
    size_t cache;        // what the budget leaves room for
} MemoryPlan;

typedef struct {
    Engine *engine;
    const Budget *budget;
    PlanRequest largest; // the run's largest pass
    int state_arrays;    // how many the device holds
    size_t other_bytes;  // on the host
    const Data *data;    // NULL on random data
    const LoaderOptions *loader;
    // For the advice, where the network does not fit. pass_images() gives 0 for subdivisions that cannot be used.
    int batch, subdivisions;
    int (*pass_images)(int batch, int subdivisions);
} TrainingNeeds;

// With `enforce`, a need above the budget is an error that names the smallest subdivisions that fits.
bool plan_training_memory(TrainingNeeds needs, bool enforce, MemoryPlan *memory);
bool check_inference_memory(const Runner *runner, const Budget *budget);
