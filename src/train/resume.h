// Whether a run may go on from a checkpoint, and what it takes from it.
#pragma once

#include "train/run.h"

// Fills in what the state says of this job's data and settings.
bool describe_run(const Run *run, RunState *state);
// Whether to leave the `saved` run behind.
bool begins_new_run(const Run *run);
// Compares the `saved` state with the one that this job would begin with.
bool check_checkpoint(const Run *run);
// Loads the checkpoint, and says what has changed since.
bool resume(Run *run);
