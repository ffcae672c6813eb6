// The training loop: steps, and the validating, saving and stopping between them.
#pragma once

#include "train/run.h"

// Trains a started run until it is complete, or is interrupted with a good checkpoint. A run that had finished
// before leaves the summary alone.
Outcome run_train(Run *run, JobSummary *summary);
