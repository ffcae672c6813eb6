// Where a data set keeps its parts.
#pragma once

#include "base/files.h"
#include "base/string_list.h"

// A part that the data set lacks has an empty path.
typedef struct {
    Path train, valid;              // a folder, a list, an IDX file or a COCO file
    Strings more_train, more_valid; // further folders or lists, for a detector
    Path names, labels;             // Darknet shows the first, and looks for the second in a classifier's paths.
    Strings own_names;              // where `names` is a data.yaml, which holds them
    Path valid_names;               // the validation images' own file of names, which their labels count in
    Path home;                      // where a list's paths may start
    Path unread;                    // a .data file inside a folder that was given in its place
    Path described;                 // what was given, if the keys of a .data file cannot say all of this
    bool hold_out;                  // Validation images are to be taken from `train`.
    bool keypoints;                 // They follow the boxes in the label files.
    int classes;                    // 0 where it is not stated
    char choice[512];               // which folders or files were taken for what
} Layout;
