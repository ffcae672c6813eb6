// The training or the validation images: a catalog, or the part of one that the seed chose.
#pragma once

#include "data/catalog.h"

typedef struct {
    Catalog *catalog;
    bool owns_catalog;
    int size;
    int *members; // NULL where the split is the whole catalog
} Split;

static inline int split_member(const Split *split, int image) {
    return split->members ? split->members[image] : image;
}

int split_size(const Split *split);
// For messages. An image in an IDX file is "file#index".
Path split_path(const Split *split, int image);
// A classifier's image has one. A detector's boxes are clipped to the image, and in the order of the label file.
const Truth *split_truths(const Split *split, int image, int *count);
// Images of each class, or a detector's boxes.
void split_count_classes(const Split *split, int classes, int64_t *counts);

// The split takes the catalog if `owns_catalog`, even when this fails.
Split *split_open(Catalog *catalog, bool owns_catalog);
void split_close(Split *split);
// Moves a tenth of each class, or of a detector's images, to a new split. `*valid` stays NULL if there are too few.
bool split_hold_out(Split *train, int classes, uint64_t seed, Split **valid);
bool split_fingerprint(const Split *split, uint64_t *fingerprint);
// Of the sizes and first bytes of a few of its files. It changes when the pictures do, and their names stay.
uint64_t split_sample_fingerprint(const Split *split);
size_t split_bytes(const Split *split);

// Where `position` goes in the shuffle of `count` things that `key` picks. It needs no table.
int shuffled(uint64_t key, int position, int count);
