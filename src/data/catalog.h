// Inside a data set: the images of one list, folder or IDX file, and the steps that label them.
#ifndef DATA_CATALOG_H
#define DATA_CATALOG_H

#include "data/data.h"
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

struct Split {
    Catalog *catalog;
    bool owns_catalog;
    int size;
    int *members; // NULL where the split is the whole catalog
};

static inline int split_member(const Split *split, int image) {
    return split->members ? split->members[image] : image;
}

// The names in a folder, sorted, without hidden ones.
bool list_folder(const char *folder, Strings *names);
// As list_images(), but relative to the folder.
bool list_images_within(const char *folder, Strings *paths);

// Turns backslashes into slashes, in place.
void mend_slashes(char *path);
// Looks in the working directory, then in each folder. Returns the place, counted from 0, or -1 with `path` as `name`.
int locate(const char *name, const char *const *folders, int count, Path *path);

// Reads a list, a folder or an IDX file, without the labels.
Catalog *catalog_open(const char *source, const char *home);
void catalog_close(Catalog *catalog);
Path catalog_path(const Catalog *catalog, int image);

// Each fills `truths`. A faulty label adds to `faults` and the work goes on: false is for what stops it.
bool label_from_paths(Catalog *catalog, const Strings *classes, bool by_folder_only, Strings *faults);
bool label_from_idx(Catalog *catalog, int classes, Strings *faults);
bool label_from_files(Catalog *catalog, int classes, Strings *faults);
// The top folders of a folder's images, in order.
bool classes_from_folders(const Catalog *catalog, Strings *classes);

// The split takes the catalog if `owns_catalog`, even when this fails.
Split *split_open(Catalog *catalog, bool owns_catalog);
void split_close(Split *split);
// Moves a tenth of each class, or of a detector's images, to a new split. `*valid` stays NULL if there are too few.
bool split_hold_out(Split *train, int classes, uint64_t seed, Split **valid);
bool split_fingerprint(const Split *split, uint64_t *fingerprint);
size_t split_bytes(const Split *split);

// Where `position` goes in the shuffle of `count` things that `key` picks. It needs no table.
int shuffled(uint64_t key, int position, int count);

// As data_open(), but faults that leave the data usable for checking go to `faults`.
Data *data_open_leniently(const char *path, const DataRequest *request, Strings *faults);

#endif
