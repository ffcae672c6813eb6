// Chooses the validation images of a data set that has none of its own.
#pragma once

#include "data/data.h"

// Takes them from the training split. `data->valid` stays NULL if there are too few. `path` is for messages.
bool choose_validation(Data *data, const DataRequest *request, const char *path);
