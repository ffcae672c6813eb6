// Sets up one job of a training run: its files, its memory, and where it starts.
#pragma once

#include "train/run.h"

// Names the files and plans the memory. It writes nothing. Free the run even after a failure.
bool run_plan(Run *run, Workload work, const RunSettings *settings, bool enforce_memory);
// Loads the starting weights, and finds the checkpoint to resume from. It writes nothing.
bool run_find_start(Run *run, WeightsInfo *weights);
// Locks the folder, finds the start, takes the memory, and gives every rank the same weights and state.
bool run_start(Run *run);
void run_free(Run *run);
