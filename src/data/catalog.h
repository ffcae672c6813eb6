// The images of one list, folder or IDX file, and their labels.
#pragma once

#include "backends/math/truth.h"
#include "base/string_list.h"
#include "data/idx.h"

typedef struct {
    Path source;
    int size;
    Idx *idx;      // or else the images are files:
    Strings paths; // as the list gives them, or relative to the folder
    int *lines;    // of a list; NULL for a folder
    Path base;     // where relative paths start; empty for the working directory
    bool mixed;    // A list's paths start in several places, so each is looked for when it is needed.
    Path home;     // the folder of the .data file

    Truth *truths;
    size_t *truth_starts; // size + 1 of them; NULL for a classifier, whose images have one truth each
} Catalog;

// Turns backslashes into slashes, in place.
void fix_slashes(char *path);
// Looks in the working directory, then in each folder. Returns the place, counted from 0, or -1 with `path` as `name`.
int locate(const char *name, const char *const *folders, int count, Path *path);

// Reads a list, a folder or an IDX file, without the labels.
Catalog *catalog_open(const char *source, const char *home);
void catalog_close(Catalog *catalog);
Path catalog_path(const Catalog *catalog, int image);
