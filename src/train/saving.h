// When a run must stop, and how it saves: at its usual times, when its folder has gone, and after a failure.
#pragma once

#include "train/run.h"

typedef enum { STOP_NONE, STOP_REQUESTED, STOP_WALLTIME, STOP_CPU_LIMIT, STOP_COUNT } StopCause;
extern const char *const STOP_CAUSES[STOP_COUNT]; // as `stop_cause` has them

// Makes steps, validations and waits for data end early when the run must stop.
void watch_limits(Run *run);
// Whether to stop rather than start work of this length.
bool must_stop(Run *run, double work_seconds);

bool save_run(Run *run);
bool save_run_if_changed(Run *run);
bool save_run_weights(Run *run, const char *suffix);
// Keeps the steps that were done, or after a divergence the last sound checkpoint, and adds that to the error.
// Returns whether all of the steps are saved.
bool save_after_failure(Run *run);
