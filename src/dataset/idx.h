// IDX files of unsigned bytes, as MNIST ships them: gzipped ones are held in memory, and plain ones stay on disk.
#pragma once

#include "base/files.h"

#define MAX_INFLATED_IDX_BYTES (4ULL << 30)

typedef struct {
    Path path;
    int count, height, width, channels; // A file of labels has items of 1 x 1 x 1.
    size_t item_bytes, header_bytes;
    uint8_t *memory; // every item, then IMAGE_SLACK bytes; NULL for a plain file
    int descriptor;
} Idx;

bool is_idx_file(const char *path); // by its content
Idx *idx_open(const char *path);
void idx_close(Idx *idx);

// Both are safe on any thread.
bool idx_read(const Idx *idx, int first, int count, uint8_t *bytes);
void idx_read_ahead(const Idx *idx, int item);

// The labels that belong to a file of images: train-labels-idx1-ubyte for train-images-idx3-ubyte, gzipped or not.
Idx *idx_open_labels(const Idx *images);
