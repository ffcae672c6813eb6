// The images of one list, folder or IDX file, and their labels.
#pragma once

#include "backends/math/truth.h"
#include "base/string_list.h"
#include "data/idx.h"
#include "data/image.h"

typedef struct {
    Path source;
    int size;
    Idx *idx;      // or else the images are files:
    Strings paths; // as the list gives them, or relative to the folder
    int *lines;    // of a list; NULL for a folder
    Path base;     // where relative paths start; empty for the working directory
    bool mixed;    // A list's paths start in several places, so each is looked for when it is needed.
    Path home;     // the folder of the .data file

    PixelRange range; // These two go to the decoder.
    bool as_released;

    const char *format; // for people: "folders", "lists", "COCO" and so on
    Truth *truths;
    size_t *truth_starts; // size + 1 of them; NULL for a classifier, whose images have one truth each
    Strings
        label_names; // Where the labels have names of their own, they count in this list, until they are renumbered.
    Aspect *aspects; // of the images, where the labels give their sizes
    size_t passing_bytes; // that reading the labels took
} Catalog;

// Reads a list, a folder or an IDX file, without the labels.
Catalog *catalog_open(const char *source, const char *home);
// Adds the images of another list or folder, before any labels are read.
bool catalog_extend(Catalog *catalog, const char *source);
void catalog_close(Catalog *catalog);
Path catalog_path(const Catalog *catalog, int image);
