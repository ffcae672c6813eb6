// What the words in a folder's or a file's name say: its side, and whether it holds images or labels.
#pragma once

#include "dataset/index.h"

typedef struct {
    Side side;    // as in train2017, seg_test or ValData, but not valley
    bool is_bare; // It has no word of its own, only such as these and numbers.
    bool of_labels, of_images;
    // Goes on from the key of the folder above. It leaves out case, delimiters and the words for images and labels, so
    // Validation_Images and validation/labels have one key.
    uint64_t key;
} Words;

Words words_of(const char *name, size_t length, uint64_t key);

enum { MOST_KEYS = PATH_MAX / 2 + 1 };
// The key of each folder on the way to this absolute one, from the root's on. Returns their number.
int folder_keys(const char *folder, uint64_t keys[MOST_KEYS]);
