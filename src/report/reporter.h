// Watches a run and tells of it: progress, the forecast, the verdict, the history, the page and the trace. Nothing here
// changes what is trained.
#ifndef TRAIN_MONITOR_H
#define TRAIN_MONITOR_H

#include "train/run.h"

void announce_run(const Run *run);

// With `validation_owed`, the run resumes at a step whose validation it has yet to do, and to log.
bool monitor_open(Run *run, bool validation_owed);
// After each update. A step that `validates` is logged with its score, by monitor_validation().
bool monitor_step(Run *run, const StepReport *report, bool validates);
bool monitor_validation(Run *run, bool best);
// Before a checkpoint, so that the history is never behind one.
bool monitor_sync(Run *run);
// After the last save: gives the call's speed and verdict to the Trainer's `run`.
bool monitor_finish(Run *run);
void monitor_close(Run *run);

#endif
