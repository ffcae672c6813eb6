// Darknet's label files: a row of "class x y width height" for each box.
#pragma once

#include "base/files.h"
#include "data/boxes.h"

// Without a stream, errno is ENOENT if the image has no label file in any of the usual places.
FILE *open_label_file(const char *image, Path *path);
// The label file that training would read for this image, or else the place for a new one.
bool label_file_to_write(const char *image, Path *path);
// Adds the file's boxes, and its faults. False only when memory runs out.
bool labels_read(Labels *labels, FILE *stream, const char *name, const char *image);
// Where the last images/ or JPEGImages/ in the path starts, or NULL.
const char *last_image_folder(const char *path);
