// Turns a Trainer's options into the plain settings that the other folders take. Darknet's rules apply here alone.
#pragma once

#include "api/context.h"

InputShape input_shape(const Trainer *trainer);
// Stretches the cfg's schedule to the "epochs" option, if that is set, and makes room for all of an image's objects.
void fit_to_data(Trainer *trainer, const Data *data);
// Those that were named, else those that the cfg names, else NULL.
bool find_start_weights(Trainer *trainer, const char **path);
Workload workload(Trainer *trainer, const Data *data);
MapOptions map_options(const Trainer *trainer);
ScoreOptions score_options(const Trainer *trainer, const Data *data);
// Where a run's files go. `data` may be NULL.
const char *run_folder(const Trainer *trainer, const Data *data);
// All but `stop_requested`. They point into the Trainer.
bool run_settings(Trainer *trainer, const Data *data, RunSettings *settings);
Path run_base(const Trainer *trainer); // what the names of the run's files start with
