// What a job needs of the host's memory and the device's. It is compared with the budget before any of it is taken.
#pragma once

#include "dataset/data.h"
#include "loader/loader.h"
#include "runtime/engine.h"

typedef struct {
    size_t host, device; // bytes; the CPU's are all the host's
    size_t untouched;    // address space that only ulimit -v and -d count
    size_t per_thread;   // what the host would need for one more thread
    size_t full_cache;   // what would hold every training image
    size_t cache;        // what the budget leaves room for
} MemoryPlan;

// What the host needs beside the network. Callers add their own.
typedef struct {
    size_t bytes, thread_bytes;
    size_t opening_bytes; // what the data took for a moment, before anything else was there
    DecodingNeeds decoding;
} HostNeeds;

// Adds the data, and a loader for each of its splits.
bool add_data_needs(HostNeeds *needs, const Data *data, const LoaderOptions *options);

typedef struct {
    Engine *engine;
    const Budget *budget;
    PlanRequest largest; // the run's largest pass
    int state_arrays;    // how many the device holds
    HostNeeds host;
    bool validates;
    // For the advice, where the network does not fit. pass_images() gives 0 for subdivisions that cannot be used.
    int batch, subdivisions;
    int (*pass_images)(int batch, int subdivisions);
} TrainingNeeds;

bool training_fits(const TrainingNeeds *needs);
// With `enforce`, a need above the budget is an error that names the smallest subdivisions that fits. Both then share
// out what is spare.
bool plan_training_memory(const TrainingNeeds *needs, bool enforce, MemoryPlan *memory);
// `*spare` is what the caller may still take.
bool plan_inference_memory(const Runner *runner, const Budget *budget, const HostNeeds *host, size_t *spare);
