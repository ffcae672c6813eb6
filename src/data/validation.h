// Chooses the validation images of a data set that has none of its own.
#pragma once

#include "data/layout.h"
#include "data/split.h"

// Takes them from the training split. `*valid` stays NULL if there are too few. `path` is for messages.
bool choose_validation(Split *train, int classes, const DataRequest *request, const char *path, Split **valid);
