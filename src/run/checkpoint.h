// The checkpoint file: all that a run needs to continue exactly as if it had never stopped. docs/formats.md has the
// layout.
#pragma once

#include "base/json.h"
#include "run/run_state.h"
#include "runtime/engine.h"

#define CHECKPOINT_MARK "TRAINCKP"

// Writes the state and the arrays that the engine holds, but for the deltas. Atomic, and durable.
bool checkpoint_write(const char *path, Engine *engine, const RunState *state);

// Whether the file is as trainer wrote it, by its own checksum.
bool checkpoint_is_whole(const char *path);

// These take what the names of a run's files start with, and do not verify the file.
bool has_checkpoint(const char *prefix);
// Of the run's newest checkpoint that has one; to be deleted.
cJSON *read_run_header(const char *prefix);
// The seed and the fingerprint of the training images. False if there is no checkpoint.
bool read_run_identity(const char *prefix, uint64_t *seed, uint64_t *fingerprint);

typedef enum { CHECKPOINT_GOOD, CHECKPOINT_DAMAGED, CHECKPOINT_REFUSED } CheckpointVerdict;

// Verifies the whole file and that it fits the network, then reads the state. Anything but good records an error.
CheckpointVerdict checkpoint_inspect(const char *path, const Network *network, RunState *state);
// After a good inspection: reads into the engine those of the file's arrays that it holds.
bool checkpoint_load(const char *path, Engine *engine, bool loaded[STATE_COUNT]);
