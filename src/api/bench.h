#ifndef TRAIN_BENCH_H
#define TRAIN_BENCH_H

#include "train/step.h"

// Prepares a planned stepper, whose weights are loaded, and fills the Trainer's `timing`. A `rough` one takes as few
// steps as will do, and writes no trace.
bool time_training(Stepper *stepper, bool rough);

#endif
