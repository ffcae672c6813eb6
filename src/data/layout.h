// Where a data set keeps its parts: as a .data file says, or as a folder shows.
#pragma once

#include "base/files.h"
#include "base/string_list.h"

typedef struct {
    bool detector;
    int classes;   // the network's, which the data must agree with; 0 takes the data's own count
    uint64_t seed; // splits a folder that has no validation images of its own
    // The splits to open. Asking for `valid` alone makes its absence an error.
    bool train, valid;
    bool hold_out;             // Also split a .data file's training images, if it names no validation images.
    const char *classes_place; // where the cfg sets `classes`, for a message; NULL or "" if unknown
    bool all;                  // In place of splitting the images, validate on them all.
    // What is known of the run that made the weights. Each may be absent.
    const Strings *known_names; // The data's classes are matched with these, and take their numbers. Not for training.
    const char *record;         // the path of its record of the split
    uint64_t fingerprint;       // of its training images, if it held some out with `seed` and has no record
} DataRequest;

// What only a .data file gives; NULL or 0 where it gives none.
typedef struct {
    char *backup;
    int top, save_last, save_weights;
} DataSettings;

// A part that the data set lacks has an empty path.
typedef struct {
    Path train, valid;
    Path names, labels; // Darknet shows the first, and looks for the second in a classifier's paths.
    Path home;          // where a list's paths may start
    Path unread;        // a .data file inside a folder that was given in its place
    bool hold_out;      // Validation images are to be taken from `train`.
    int classes;        // 0 where it is not stated
} Layout;

bool layout_find(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings);
// The .data file that a cfg has by default: the one of its name beside it. False if there is none.
bool data_beside(const char *cfg, Path *path);
