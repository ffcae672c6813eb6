// COCO's JSON: the images, the classes and the boxes of a whole split, in one file.
#pragma once

#include "data/catalog.h"

bool is_json_name(const char *path);
bool looks_like_coco(const char *path);
// The catalog has its `truths` and `label_names`. A wrong box adds to `faults`, and the work goes on.
Catalog *coco_open(const char *path, Strings *faults);
