// Finds images whose files have the same bytes.
#pragma once

#include "data/split.h"

typedef struct {
    uint64_t key; // from duplicate_key(), or 0 for an image that was not read
    const Split *split;
    int image;
} ImageKey;

uint64_t duplicate_key(const uint8_t *bytes, size_t size);
// Sorts the keys, which are of the training and the validation images.
void warn_of_duplicates(ImageKey *keys, size_t count, const Split *train);
