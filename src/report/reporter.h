// Tells of a run as it goes: its progress, the forecast, the verdict, the history, the report and the trace.
#pragma once

#include "report/mistakes.h"
#include "report/profile.h"
#include "report/snapshot.h"

// A NULL reporter does nothing, and that is what every rank but the first gets.
typedef struct Reporter Reporter;

// The history keeps its rows up to `logged_step`. The facts must outlive the reporter. Close it even after a failure.
bool reporter_open(Reporter **opened, const RunFacts *facts, Profiler *profiler, Snapshot start, int64_t logged_step);
// After each update. A step that `validates` is logged with its score, by reporter_validation().
bool reporter_step(Reporter *reporter, Snapshot now, const StepReport *report, bool validates);
bool reporter_validation(Reporter *reporter, Snapshot now, const TrainerScore *score, const Mistakes *mistakes);
// Before a checkpoint, so that the history is never behind one.
bool reporter_sync(Reporter *reporter);
// After the last save. `stop_cause` is NULL for a run that has finished.
void reporter_finish(Reporter *reporter, const char *stop_cause, JobSummary *summary);
// Without reporter_finish(), the report says that the run failed, and why.
void reporter_close(Reporter *reporter);
