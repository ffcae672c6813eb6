// Pascal VOC's XML files, one for each image, through expat.
#pragma once

#include "base/files.h"
#include "data/boxes.h"

// As open_label_file() and labels_read().
FILE *open_voc_file(const char *image, Path *path);
bool voc_read(Labels *labels, FILE *stream, const char *path, const char *image);
