// A detector's label files: a row of "class x y width height" for each box.
#pragma once

#include "data/catalog.h"

enum { MAX_IMAGE_BOXES = 100000 };

// What one or more files held. Start from zeros and `classes`.
typedef struct {
    int classes;
    Truth *truths;
    size_t count, capacity;
    Strings faults;
    Strings first_dropped; // the file and the line of that box
    Strings first_doubled; // the two files of an image that has two
    size_t clipped, dropped, missing, doubled;
    bool has_class_zero, has_class_past_end;
} Labels;

// Without a stream, errno is ENOENT if the image has no label file in any of the usual places.
FILE *open_label_file(const char *image, Path *path);
// The label file that training would read for this image, or else the place for a new one.
bool label_file_to_write(const char *image, Path *path);
// Adds the file's boxes, and its faults. False only when memory runs out.
bool labels_read(Labels *labels, FILE *stream, const char *name);
void labels_free(Labels *labels);
// Fills the catalog's `truths`. A wrong label adds to `faults` and the work goes on: false is for what stops it.
bool label_from_files(Catalog *catalog, int classes, Strings *faults);
