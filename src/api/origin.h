// Opens data together with what the files beside the weights say of their run: its classes and its split.
#pragma once

#include "api/context.h"

DataRequest training_request(Trainer *trainer);
// Of data that has its index. `stop` is NULL where nothing will be trained, and then no file is written.
bool split_for_training(Trainer *trainer, Data *data, const atomic_bool *stop);
Data *open_training_data(Trainer *trainer, const atomic_bool *stop);
// The validation images, with the classes numbered as the weights have them.
Data *open_scoring_data(Trainer *trainer);
// Fills the Trainer's `names` and `data_top`, for prediction and export.
bool find_class_names(Trainer *trainer);
