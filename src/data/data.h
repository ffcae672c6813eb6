// Data sets: what --data names, opened into class names and splits of labelled images. See loader.h for their pixels.
#ifndef DATA_DATA_H
#define DATA_DATA_H

#include "backends/math/truth.h"
#include "base/files.h"
#include "base/string_list.h"

enum { MAX_CLASSES = 1000000, MAX_IMAGES = MAX_STRINGS, MAX_IMAGE_BOXES = 100000 };

// Both add to a list, which the caller frees even after a failure.
bool read_names(const char *path, Strings *names);    // one name on each line
bool list_images(const char *folder, Strings *paths); // those below it too, sorted, without hidden files
// Names the classes that the list lacks by their numbers.
bool number_classes(Strings *names, int classes);
// The .data file that a cfg has by default: the one of its name beside it. False if there is none.
bool data_beside(const char *cfg, Path *path);

typedef struct Split Split;

typedef struct {
    bool detector;
    int classes;   // the network's, which the data must agree with; 0 takes the data's own count
    uint64_t seed; // splits a folder that has no validation images of its own
    // The splits to open. Asking for `valid` alone makes its absence an error.
    bool train, valid;
    const char *classes_place; // where the cfg sets `classes`, for a message; NULL or "" if unknown
} DataRequest;

typedef struct {
    int classes;
    Strings names; // one for each class; numbers where the data has no names
    // NULL where it was not asked for. `valid` is also NULL for a .data file that names none.
    Split *train, *valid;
    char description[256]; // such as "10000 training and 2000 validation images in 10 classes (IDX)"
    // Of the training images' names, labels and order. It does not depend on where the data set lies.
    uint64_t fingerprint;
    // From a .data file; NULL or 0 where it gives none.
    char *backup;
    int top, save_last, save_weights;
} Data;

// `path` is a .data file or a folder. Reads lists and labels, on the team, but opens no image.
Data *data_open(const char *path, const DataRequest *request);
void data_close(Data *data);
size_t data_bytes(const Data *data); // the memory that it holds

// Opens as data_open() does, then decodes every image on the team. False if there was any fault, with all of them
// added to `faults` (a line each, naming the file); `*data` is NULL only where no split could be listed at all.
bool data_check(const char *path, const DataRequest *request, Data **data, Strings *faults);

int split_size(const Split *split);
// For messages. An image in an IDX file is "file#index".
Path split_path(const Split *split, int image);
// A classifier's image has one. A detector's boxes are clipped to the image, and in the order of the label file.
const Truth *split_truths(const Split *split, int image, int *count);
// Images of each class, or a detector's boxes.
void split_count_classes(const Split *split, int classes, int64_t *counts);

#endif
