// What is known of some weights: from their metadata if they are a model file, and else from the files of their run.
#pragma once

#include "dataset/data.h"
#include "run/record.h"

// What the names of the run's files start with. False if none of those is there.
bool find_run(const char *weights, Path *prefix);
// To be deleted; NULL if there is none.
cJSON *record_of_weights(const char *weights);

// It adds none if they are not known. With a cfg it also tries a .names file of that one's name.
bool recall_names(const char *weights, const char *cfg, int classes, Strings *names);
// One for each class, to be freed; NULL if they are not known.
bool recall_thresholds(const char *weights, int classes, float **thresholds);
// Into an empty record, which stays empty if it is not known.
bool recall_weights_split(const char *weights, const Data *data, SplitRecord *record);
