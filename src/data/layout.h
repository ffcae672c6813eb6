// Where a data set keeps its parts: as a .data file says, or as a folder shows.
#ifndef DATA_LAYOUT_H
#define DATA_LAYOUT_H

#include "data/data.h"

// A part that the data set lacks has an empty path.
typedef struct {
    Path train, valid;
    Path names, labels; // Darknet shows the first, and looks for the second in a classifier's paths.
    Path home;
    Path unread;   // a .data file inside a folder that was given in its place
    bool hold_out; // Validation images are to be taken from `train`.
    int classes;   // 0 where it is not stated
} Layout;

// Also fills the members of `data` that only a .data file gives.
bool layout_find(const char *path, const DataRequest *request, Layout *layout, Data *data);

#endif
