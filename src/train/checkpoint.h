// The checkpoint file: all that a run needs to continue exactly as if it had never stopped. docs/formats.md has the
// layout.
#pragma once

#include "runtime/engine.h"
#include "train/hyperparameters.h"
#include "trainer.h"

typedef struct {
    // What the run is. Resuming with any other is an error.
    uint64_t seed, data_fingerprint;
    uint64_t starting_weights; // 0 without any, else 1 + their checksum
    // How far it has come.
    int64_t step, optimiser_step;
    uint64_t seen;
    int64_t averaging;  // STATE_AVERAGE has been started.
    int64_t final_step; // that of the _final weights, or 0
    double loss, average_loss, seconds;
    // Validation.
    int64_t validated_step, best_step, validations_since_best;
    double best_score;
    TrainerScore score; // the last; a checkpoint keeps its figures, but not its tables
    char schedule[SCHEDULE_TEXT_BYTES];
} RunState;

// Writes the state and the arrays that the engine holds, but for the deltas. Atomic, and durable.
bool checkpoint_write(const char *path, Engine *engine, const RunState *state);

typedef enum { CHECKPOINT_GOOD, CHECKPOINT_DAMAGED, CHECKPOINT_REFUSED } CheckpointVerdict;

// Verifies the whole file and that it fits the network, then reads the state. Anything but good records an error.
CheckpointVerdict checkpoint_inspect(const char *path, const Network *network, RunState *state);
// After a good inspection: reads into the engine those of the file's arrays that it holds.
bool checkpoint_load(const char *path, Engine *engine, bool loaded[STATE_COUNT]);
