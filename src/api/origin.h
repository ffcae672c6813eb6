// Opens data together with what the files beside the weights say of their run: its classes and its split.
#pragma once

#include "api/context.h"

DataRequest training_request(Trainer *trainer);
Data *open_training_data(Trainer *trainer);
// The validation images, with the classes numbered as the weights have them.
Data *open_scoring_data(Trainer *trainer);
// Fills the Trainer's `names` and `data_top`, for prediction and export.
bool find_class_names(Trainer *trainer);
