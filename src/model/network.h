// A network as its cfg describes it: a flat array of layers, with their shapes and the places of their parameters.
#pragma once

#include "base/string_list.h"
#include "model/layer.h"

#define MAX_TENSOR_ELEMENTS INT32_MAX
#define MAX_PARAMETERS UINT32_MAX

typedef struct {
    Config *config;
    Section *net;
    Shape input;
    Layer *layers;
    int layer_count;
    size_t parameter_count; // the length of a state array, alignment included
    size_t learned_count;   // weights, biases and scales
    int head_count;
    bool detector;
    int classes;             // a classifier's outputs, or a detector's classes; 0 without a head
    char classes_place[512]; // the key that sets them, such as "output at net.cfg:61", or ""
} Network;

// `overrides` are key=value texts for [net], or NULL. The other keys of [net] are left to whoever trains.
Network *network_read(const char *path, const Strings *overrides);
Network *network_parse(const char *name, const char *text);      // the same for a cfg in memory
Network *network_from(Config *config, const Strings *overrides); // It takes the Config, which may be NULL.
void network_free(Network *network);

// Each layer's output for another input size. `shapes` has layer_count items.
bool network_shapes(const Network *network, Shape input, Shape *shapes);
// The count of leading layers that `stopbackward` keeps from learning in this update, which counts from 1.
int network_frozen_layers(const Network *network, int64_t step);
const Layer *network_last_head(const Network *network); // of a network that has a head
// Writes the random values that training starts from.
bool network_initialise(const Network *network, uint64_t seed, StateArray parameters);
