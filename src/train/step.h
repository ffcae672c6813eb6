// Training steps: load each pass, run it, update. Training and timing share this.
#ifndef TRAIN_STEPPER_H
#define TRAIN_STEPPER_H

#include "dist/all_reduce.h"
#include "runtime/memory_plan.h"

// How far a run has come. Everything random in the next step follows from this and the seed.
typedef struct {
    int64_t step;           // updates done
    int64_t optimiser_step; // those since the optimiser's state was zero
    uint64_t seen;          // images
} RunPosition;

typedef struct {
    Trainer *trainer;
    const Data *data; // NULL trains on random pixels
    LoaderOptions loader_options;
    Footprint footprint;
    bool fixed_size; // ignore `random`
    Share share;
    Exchange exchange;
    Loader *loader;
    Runner runner;
    RunPosition queued;
    int outstanding; // updates queued and not yet collected
    int random_batches;
    Timesheet timesheet;
    Interrupt interrupt;
    bool interrupted; // on this rank or another, which is why the last update failed
} Stepper;

// Works out the footprint, and takes no memory. Free the stepper even after a failure.
bool stepper_plan(Stepper *stepper, Trainer *trainer, const Data *data, bool fixed_size, bool enforce_memory);
// Takes all the memory, and zeroes the optimiser's state. The parameters are the caller's to load.
bool stepper_prepare(Stepper *stepper);
void stepper_free(Stepper *stepper);

// Starts the next update. An interrupted one fails, and leaves no trace.
bool stepper_queue(Stepper *stepper);
// Whether to collect an update before queueing another. A GPU keeps one in hand, so that it works while the team loads.
bool stepper_is_full(const Stepper *stepper);
// Waits for the oldest outstanding update. The report's loss is the mean over all ranks' images.
bool stepper_collect(Stepper *stepper, StepReport *report);
// ranks_sum(), on the timesheet.
bool stepper_sum(Stepper *stepper, double *values, int count);

#endif
