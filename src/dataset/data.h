// Data sets: what --data names, opened into class names and splits of labelled images. See loader.h for their pixels.
#pragma once

#include "dataset/description.h"
#include "dataset/split.h"

typedef struct {
    Path path;
    DataRequest request;
    Description source;
    Index index;
    int classes;
    Strings names; // one for each class; numbers where the data has no names
    const char *format;
    bool was_mended;      // Some labels were repeated, or lay on a turned image.
    size_t opening_bytes; // the most that it took while it was opened

    // After the split.
    Side *sides; // one for each entry
    SplitRecord record;
    int trained_on;        // validation images that the weights were trained on
    Split *train, *valid;  // NULL where it was not asked for, or has no images
    char description[256]; // such as "10000 training and 2000 validation images in 10 classes (IDX)"
    uint64_t fingerprint;  // of the training split
} Data;

// Builds the index, on the team. With `faults`, those that leave the data usable for checking go there.
Data *data_index(const char *path, const DataRequest *request, Strings *faults);
// Gives the classes other names and numbers. A class whose place is -1 is left out, and so is a classifier's image of
// it.
bool data_renumber(Data *data, const int *places, const Strings *names);
// Fills `sides`. `rules.path` is set here.
bool data_choose_sides(Data *data, SplitRules rules);
// Makes the splits from `sides`.
bool data_take_sides(Data *data);
// All three, for data whose split no record binds.
Data *data_open(const char *path, const DataRequest *request, uint64_t seed);
void data_close(Data *data);
size_t data_bytes(const Data *data); // the memory that it holds

// Identifies the images first, if the split did not need that.
bool data_write_record(const Data *data, const char *path, const atomic_bool *stop);

// The images in a folder and below it, sorted. The caller frees the list even after a failure.
bool list_images(const char *folder, Strings *paths);
