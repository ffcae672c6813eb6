// The model file: a run's best weights as safetensors, with all that is needed to use them. docs/formats.md has the
// layout.
#pragma once

#include "base/json.h"
#include "dataset/split.h"
#include "model/network.h"

#define MODEL_EXTENSION ".safetensors"

// From a .weights file, and the record and the split of its run.
bool model_write(const char *path, const Network *network, const char *weights, const cJSON *record,
                 const SplitRecord *split);

// To be deleted. For anything but a whole model file it is NULL, with an error.
cJSON *model_metadata(const char *path);
// Adds the images that the metadata knows. They have no more than their sides and their content.
bool model_pictures(const cJSON *metadata, Pictures *pictures);
