// The index: every image of a data set, with its labels and the side that the user gave it. Nothing that comes after
// the scan looks at the data's folders or label files.
#pragma once

#include "backends/math/truth.h"
#include "base/string_list.h"
#include "dataset/idx.h"
#include "image/image.h"

typedef enum __attribute__((packed)) { SIDE_TRAIN, SIDE_VAL, SIDE_TEST, SIDE_NONE } Side;
extern const char *const SIDE_NAMES[SIDE_NONE + 1];

// The images that are to be scored. They take the place of the validation images.
typedef enum { SCORE_VAL, SCORE_TRAIN, SCORE_TEST } Scored;

// The weights that mark a region which is neither an object nor background.
enum { WEIGHT_DIFFICULT = 0, WEIGHT_CROWD = -1 };

// An image that a list names twice has two entries.
typedef struct {
    size_t first_truth;
    int objects, regions; // The regions follow the objects.
    int image;            // among the paths, or in its IDX file
    int list, line;       // that names it, or its IDX file. The line is 0 for an image that was found in a folder.
    uint16_t root;        // The rest of its path stays the same when the data set moves.
    Side side;
} Entry;

typedef struct {
    bool detector;
    bool holds_out;      // The user named no validation images, so some of the training images must serve.
    bool tests_validate; // The user named only test images, so those serve.
    int size;
    Entry *entries;
    Truth *truths;
    size_t truth_count;
    Strings paths, lists;
    Idx *idx[SIDE_NONE];     // or else the images are files
    Path sources[SIDE_NONE]; // the first folder or file of each side
    PixelRange range;
} Index;

// The images of one side.
typedef struct {
    const Index *index;
    const Idx *idx;
    const char *source;
    int size;
    int *members; // among the entries
} Split;

static inline const Idx *entry_idx(const Index *index, const Entry *entry) {
    return index->paths.count ? NULL : index->idx[entry->list];
}

static inline const Entry *split_entry(const Split *split, int image) {
    return &split->index->entries[split->members[image]];
}

static inline int split_size(const Split *split) {
    return split->size;
}

// An image in an IDX file is "file#number".
Path entry_path(const Index *index, const Entry *entry);
Path split_path(const Split *split, int image);
// A classifier's image has one. A detector's boxes are clipped to the image, and in the order of the label file.
const Truth *split_truths(const Split *split, int image, int *count);
// Images of each class, or a detector's boxes.
void split_count_classes(const Split *split, int classes, int64_t *counts);

// Whether two lists of objects, each followed by its regions, say the same of one picture.
bool truths_agree(const Truth *first, int first_count, const Truth *second, int second_count, bool with_labels);

// Of the entries that have this side. `*split` stays NULL if there is none.
bool split_open(const Index *index, const Side *sides, Side side, Split **split);
void split_close(Split *split);
// Of the images' names, labels and order. It does not depend on where the data set lies.
bool split_fingerprint(const Split *split, uint64_t *fingerprint);
// Of the sizes and first bytes of a few of its files. It changes when the pictures do, and their names stay.
uint64_t split_sample_fingerprint(const Split *split);

size_t index_bytes(const Index *index);
void index_free(Index *index);
