// Darknet's .weights files. They move a layer at a time, so that no second copy of a large network is ever held.
#pragma once

#include "model/network.h"

#include <stdio.h>

enum { WEIGHTS_HEADER_BYTES = 20 }; // of those that trainer writes

typedef struct {
    uint64_t seen;     // images trained on
    int layers_loaded; // Loading stopped before this layer; the network's layer_count if it did not.
    uint32_t checksum; // of the parameters that were read
    int other_classes; // After a failure: the number of classes with which the network would fit the file, or 0.
} WeightsInfo;

// What the functions below take while they work: the largest layer, in both orders.
size_t weights_staging_floats(const Network *network);

// A file that ends between two layers is a backbone, which only `training` accepts. It also reads safetensors.
bool weights_read(const Network *network, const char *path, bool training, StateArray to, WeightsInfo *info);
// Writes the first `layer_count` layers, atomically. Refuses values that are not finite.
bool weights_write(const Network *network, const char *path, int layer_count, uint64_t seen, StateArray from);

// Any state array in the order of a .weights file, with no header. Both continue the CRC-32 in `checksum`.
size_t weights_array_bytes(const Network *network);
bool weights_write_array(const Network *network, FILE *stream, int layer_count, StateArray from, uint32_t *checksum);
bool weights_read_array(const Network *network, FILE *stream, StateArray to, uint32_t *checksum);
// Whether `dontload` may leave some layers unread.
bool weights_may_skip_layers(const Network *network);
