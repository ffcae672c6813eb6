// Reads the text of a YOLO label file as a whole data set of one image and three classes.
#pragma once

#include "dataset/data.h"

typedef struct {
    Data *data; // NULL if the text was too damaged to give an index
    Strings faults;
    const Truth *truths;
    int count;
} LabelText;

// It writes into the working directory.
LabelText read_label_text(const char *text, size_t size);
void label_text_free(LabelText *labels);
