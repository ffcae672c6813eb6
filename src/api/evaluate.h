// Scoring, for the calls that share it.
#pragma once

#include "api/context.h"

// Into the Trainer's score. It also writes to `folder` and hands over the `results`, unless they are NULL.
bool score_data(Trainer *trainer, const Data *data, const char *folder, Results *results);
