// A timeline in Chrome's trace format. A process has one at a time, as it has one team. While none is being recorded,
// the calls that add to it do nothing. Times are clock_seconds(), and names are literals.
#pragma once

#include "backends/backend.h"
#include "base/team.h"

// Fails if the path cannot be written. It must outlive the trace.
bool trace_open(const char *path);
// Writes the file, or warns.
void trace_close(void);
bool trace_is_open(void);

TaskObserver trace_task;
void trace_activity(const char *name, double start, double end);
// Ends a step, and adds a GPU's work on it. A trace that has filled up is closed here, so no task may be running.
void trace_step(int64_t step, const StepReport *report);
