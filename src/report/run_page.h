// The figures of a run's report, which its record keeps from one job to the next.
#pragma once

#include "base/json.h"
#include "report/history.h"
#include "report/mistakes.h"
#include "report/snapshot.h"

// Starts all zeros. A report is never worth a run, so a failure here gives one warning.
typedef struct {
    cJSON *figures; // the record
    cJSON *job;     // this one, in `figures`
    bool warned, has_new_score;
    Mistakes mistakes; // of the best score, until they are drawn
} RunPage;

void run_page_open(RunPage *page, const RunFacts *facts, int64_t first_step);
// The page shows one score, which is the best.
void run_page_score(RunPage *page, const TrainerScore *score, const Mistakes *mistakes, int64_t step);
// Before a checkpoint, so that the figures on disk always have the score of its best weights.
void run_page_keep_score(RunPage *page, const RunFacts *facts);
// `state` is "running", "stopped", "finished" or "failed".
bool run_page_write(RunPage *page, const RunFacts *facts, const Snapshot *now, const History *history,
                    const JobSummary *summary, const char *state, const char *reason);
