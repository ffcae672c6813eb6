// Finds the faults in a data set's images, by decoding all of them, and the images that are copies of each other.
#pragma once

#include "dataset/data.h"
#include "trainer.h"

// Adds a line that names the file for each image that cannot be read. False only when the check itself fails.
bool check_images(const Data *data, Strings *faults);

// It starts as zeros.
typedef struct {
    TrainerCopies *groups;
    int count;
    const char **files; // of all the groups
    Strings paths;
} CopyList;

bool list_copies(const Data *data, CopyList *list);
void copy_list_free(CopyList *list);
