// Data sets: what --data names, opened into class names and splits of labelled images. See loader.h for their pixels.
#pragma once

#include "data/layout.h"
#include "data/split.h"

typedef struct {
    int classes;
    Strings names; // one for each class; numbers where the data has no names
    // NULL where it was not asked for. `valid` is also NULL for a .data file that names none.
    Split *train, *valid;
    Split *held_out;       // those that the seed took from `train`, or NULL. They are `valid` if that was asked for.
    char description[256]; // such as "10000 training and 2000 validation images in 10 classes (IDX)"
    // Of the training images' names, labels and order. It does not depend on where the data set lies.
    uint64_t fingerprint;
    DataSettings settings;
    Layout layout;
} Data;

// `path` is a .data file or a folder. Reads lists and labels, on the team, but opens no image.
Data *data_open(const char *path, const DataRequest *request);
// As data_open(), but faults that leave the data usable for checking go to `faults`.
Data *data_open_leniently(const char *path, const DataRequest *request, Strings *faults);
void data_close(Data *data);
size_t data_bytes(const Data *data);         // the memory that it holds
size_t data_opening_bytes(const Data *data); // and the most that it took while it was opened

// Opens as data_open() does, then decodes every image on the team. False if there was any fault, with all of them
// added to `faults` (a line each, naming the file); `*data` is NULL only where no split could be listed at all.
bool data_check(const char *path, const DataRequest *request, Data **data, Strings *faults);
