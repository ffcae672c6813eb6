// Gathers the figures by which a run is judged, cheaply enough to be always on.
#ifndef TRAIN_ACCOUNT_H
#define TRAIN_ACCOUNT_H

#include "report/verdict.h"
#include "train/run.h"

typedef struct {
    Figures figures; // since the account was opened
    Figures warm;    // after the first step, which pays for first touches and a GPU's tuning
    int64_t steps;
    double sampled_from; // negative unless this step's tasks are being timed
} Account;

// How long the threads have been ready to run, with no core to run on. 0 on a kernel that keeps no such account.
double seconds_kept_waiting(void);

// From here until it is closed, the account observes the team, and passes the tasks on to an open trace.
void account_open(Account *account);
void account_close(void);
void account_step(Account *account, Run *run, const StepReport *report);

void account_split(Account *account, Run *run, double parts[PART_COUNT]);
// As judge(). It reads a file for each thread, so it is not for every step.
const char *account_judge(Account *account, Run *run, char *text, size_t capacity);

#endif
