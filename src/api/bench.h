// Times training steps.
#pragma once

#include "api/context.h"

// Prepares a planned stepper, whose weights are loaded, and fills the Trainer's `timing`. A `rough` one takes as few
// steps as will do, and writes no trace.
bool time_training(Trainer *trainer, Stepper *stepper, bool rough);
