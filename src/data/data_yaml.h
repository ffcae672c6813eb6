// The data.yaml of Ultralytics and Roboflow, through libyaml. Its `download` is never run.
#pragma once

#include "data/parts.h"

bool is_yaml_name(const char *path);
// It fills in the names before it looks for the images, so a failure may leave those.
bool read_data_yaml(const char *path, bool needs_images, Layout *layout);
