// Knows the training and the validation images by the names of their folders and files.
#pragma once

#include "data/catalog.h"
#include "data/parts.h"

// Each sets the layout's `train`, and its `valid` if there is one. False if it finds no such thing.
bool find_split_folders(const char *folder, bool detector, Layout *layout);
bool find_released_split_folders(const char *folder, bool detector, Layout *layout); // by the rules of release 0.1.0
bool find_coco_files(const char *folder, Layout *layout);
bool find_voc_lists(const char *folder, Layout *layout);
// For splits that lie where none of those looks.
void warn_if_pooled(const Catalog *training, bool detector);
