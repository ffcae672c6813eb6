// Darknet's .weights files, and first weights. This is the only code that knows darknet's order of parameters.
#ifndef MODEL_WEIGHTS_H
#define MODEL_WEIGHTS_H

#include "model/network.h"

#include <stdio.h>

// Moves one layer's stretch of a state array, from parameters_start to parameters_end, to or from wherever the array
// lives. Going a layer at a time means that no second copy of a large network is ever held.
typedef struct {
    bool (*move)(void *context, const Layer *layer, float *values);
    void *context;
} LayerMover;

typedef struct {
    uint64_t seen;     // images trained on
    int layers_loaded; // Loading stopped before this layer; the network's layer_count if it did not.
    uint32_t checksum; // of the parameters that were read
} WeightsInfo;

// What the functions below take while they work: the largest layer, in both orders.
size_t weights_staging_floats(const Network *network);

bool weights_initialise(const Network *network, uint64_t seed, LayerMover store);
// A file that ends between two layers is a backbone, which only `training` accepts.
bool weights_read(const Network *network, const char *path, bool training, LayerMover store, WeightsInfo *info);
// Writes the first `layer_count` layers, atomically. Refuses values that are not finite.
bool weights_write(const Network *network, const char *path, int layer_count, uint64_t seen, LayerMover fetch);

// Any state array in the order of a .weights file, with no header. Both continue the CRC-32 in `checksum`.
size_t weights_array_bytes(const Network *network);
bool weights_write_array(const Network *network, FILE *stream, LayerMover fetch, uint32_t *checksum);
bool weights_read_array(const Network *network, FILE *stream, LayerMover store, uint32_t *checksum);

#endif
