// What a user asks of a data set, and what a .data file or a data.yaml says of one.
#pragma once

#include "dataset/index.h"
#include "dataset/paths.h"

typedef enum { TASK_CLASSIFIER, TASK_DETECTOR, TASK_ANY } DataTask;

typedef struct {
    DataTask task;
    int classes;               // the network's, which the data must agree with; 0 takes the data's own count
    const char *classes_place; // where the cfg sets `classes`, for a message; NULL or "" if unknown
    // The splits to open. Asking for `valid` alone makes its absence an error.
    bool train, valid;
    bool hold_out;              // Also split a .data file's training images, if it names no validation images.
    const Strings *known_names; // The data's classes are matched with these, and take their numbers. Not for training.
    PixelRange range;
    Scored scored;
} DataRequest;

// What only a .data file gives; NULL or 0 where it gives none.
typedef struct {
    char *backup;
    char backup_fault[512]; // why no run can be kept there, or ""
    int top, save_last, save_weights;
    bool is_relative; // The backup starts in the file's folder.
    Path record;      // where the project records its split
} DataSettings;

typedef struct {
    // Folders, lists, IDX files or label files. In those of SIDE_NONE, the names of the folders and files decide.
    Strings sources[SIDE_NONE + 1];
    Places places;  // where its paths may start
    Path home;      // the working directory, or what stands for it; empty for none
    bool uses_home; // Some paths start there.
    bool is_yaml;
    Strings names, labels; // Darknet shows the first, and looks for the second in a classifier's paths.
    Path names_file;
    int classes;    // 0 where it is not stated
    bool hold_out;  // Without validation images, some training images serve.
    bool keypoints; // They follow the boxes in the label files.
    DataSettings settings;
} Description;

// `path` is a folder, a .data file, a data.yaml or a label file. The description starts as zeros, and is freed even
// after a failure. `home` is "." or another description's. The names are read before the sources are looked for, so a
// failure may leave those.
bool description_read(const char *path, const DataRequest *request, const char *home, Description *description);
bool read_data_yaml(const char *path, const DataRequest *request, Description *description);
void description_free(Description *description);

bool has_extension(const char *path, const char *list); // any of those that spaces part, in any case
// The .data file that a cfg has by default: the one of its name beside it. False if there is none.
bool data_beside(const char *cfg, Path *path);
