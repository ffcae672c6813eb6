// Reads the label file of each of a detector's images, in whichever format the data set has.
#pragma once

#include "data/boxes.h"
#include "data/catalog.h"

typedef struct {
    const char *name;                             // NULL for darknet's
    FILE *(*open)(const char *image, Path *path); // Without a stream, errno is ENOENT if the image has no such file.
    bool (*read)(Labels *labels, FILE *stream, const char *path, const char *image);
} LabelFormat;

// From a few images all over the catalog. NULL if they have no label files.
const LabelFormat *find_label_format(const Catalog *catalog);
// Fills the catalog's `truths`, and its `label_names` if the format names its classes. `model` gives the settings.
// A wrong label adds to `faults` and the work goes on: false is for what stops it.
bool label_from_files(Catalog *catalog, const Labels *model, Strings *faults);
