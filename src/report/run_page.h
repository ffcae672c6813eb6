// A run's report. <base>.report.json keeps its figures from one job to the next, and <base>.html shows them.
#pragma once

#include "base/json.h"
#include "report/history.h"
#include "report/snapshot.h"

// Starts all zeros. A report is never worth a run, so a failure here gives one warning.
typedef struct {
    cJSON *figures;
    cJSON *job; // this one, in `figures`
    bool warned;
} RunPage;

void run_page_open(RunPage *page, const RunFacts *facts, int64_t first_step, bool resumed);
void run_page_score(RunPage *page, const TrainerScore *score, int64_t step);
// `state` is "running", "stopped", "finished" or "failed".
bool run_page_write(RunPage *page, const RunFacts *facts, const Snapshot *now, const History *history,
                    const JobSummary *summary, const char *state, const char *reason);
