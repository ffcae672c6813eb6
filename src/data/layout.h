// Where a data set keeps its parts: as a .data file or a data.yaml says, or as a folder shows.
#pragma once

#include "data/image.h"
#include "data/parts.h"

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
    bool as_released;           // Read the data as release 0.1.0 did, which began this run.
    PixelRange range;
} DataRequest;

// What only a .data file gives; NULL or 0 where it gives none.
typedef struct {
    char *backup;
    char backup_fault[512]; // why no run can be kept there, or ""
    int top, save_last, save_weights;
} DataSettings;

// Free the layout even after a failure.
bool layout_find(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings);
void layout_free(Layout *layout);
// The .data file that a cfg has by default: the one of its name beside it. False if there is none.
bool data_beside(const char *cfg, Path *path);
