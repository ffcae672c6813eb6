// Cross-validation: one more run for each fold, which is scored on the images that it left out. Those runs, and what
// they have found so far, are in the folder <base>.folds.
#pragma once

#include "train/run.h"

typedef struct {
    int count; // 0 until all are done
    double scores[MOST_FOLDS], mean, spread, interval[2];
    Path page, table; // of the labels that may be wrong
} Folds;

// `files`, `work` and `settings` are those of the run that has finished. The engine's weights are overwritten.
Outcome run_folds(RunFiles *files, Workload work, const RunSettings *settings, Folds *folds);
