// <base>.html. The page is also where earlier jobs' details and the last table of classes last from job to job.
#ifndef TRAIN_RUN_PAGE_H
#define TRAIN_RUN_PAGE_H

#include "report/history.h"
#include "train/run.h"

#include <cjson/cJSON.h>

// Starts all zeros. A page is never worth a run, so what fails here warns, once.
typedef struct {
    cJSON *figures;
    cJSON *job; // this one, in `figures`
    bool warned;
} RunPage;

void run_page_open(RunPage *page, const Run *run);
// Takes the Trainer's score, as that of the current step.
void run_page_score(RunPage *page, const Run *run);
// The verdict and the speed are those of the Trainer's `run`. `state` is "running", "stopped", "finished" or "failed".
bool run_page_write(RunPage *page, const Run *run, const History *history, const char *state, const char *reason);
void run_page_close(RunPage *page);

#endif
