// A network as its cfg describes it: a flat array of layers, with their shapes and the places of their parameters.
#ifndef MODEL_NETWORK_H
#define MODEL_NETWORK_H

#include "backends/backend.h"
#include "base/config.h"

enum { MAX_SOURCES = 16, MAX_SIDE = 16384, MAX_CHANNELS = 1 << 20, MAX_BATCH = 1 << 20 };
#define MAX_TENSOR_ELEMENTS INT32_MAX
#define MAX_PARAMETERS UINT32_MAX

enum { NETWORK_INPUT = -1 }; // as a source

typedef struct {
    int h, w, c;
} Shape;

typedef struct LayerType LayerType;

typedef struct {
    const LayerType *type;
    Section *section;
    int index;
    Operation operation;      // A route's is OP_COPY.
    int sources[MAX_SOURCES]; // The previous layer comes first, except in a route.
    int source_count;
    Shape in, out; // at the cfg's own input size; `in` is the first source's

    int filters;          // convolutional, connected
    int padding;          // convolutional, maxpool: both sides together, as the output's size counts it
    int groups, group_id; // route
    int crop_h, crop_w;
    Head *head;

    float rate_scale;
    bool dont_load;
    int stop_backward;

    size_t weight_count;
    Parameters parameters;
    size_t parameters_start, parameters_end; // equal where there are none
} Layer;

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

// `overrides` are key=value texts for [net]. The other keys of [net] are left to whoever trains.
Network *network_read(const char *path, const char *const *overrides, int override_count);
void network_free(Network *network);

// Each layer's output for another input size. `shapes` has layer_count items.
bool network_shapes(const Network *network, Shape input, Shape *shapes);

// The count of leading layers that `stopbackward` keeps from learning in this update, which counts from 1.
int network_frozen_layers(const Network *network, int64_t step);
// Equal for networks that differ only in how they are trained, or in how their cfg is written.
uint64_t layer_fingerprint(const Layer *layer);
// The multiplications and additions of one image's forward pass, by direct convolution.
double layer_flop(const Layer *layer);

const char *layer_name(const Layer *layer);
void layer_describe(const Layer *layer, char *text, size_t capacity); // "32 3x3/1 bn leaky"

static inline bool layer_has_parameters(const Layer *layer) {
    return layer->parameters_end > layer->parameters_start;
}

static inline bool is_head(Op op) {
    return op == OP_SOFTMAX || op == OP_COST || op == OP_DETECT;
}

// A [cost] after a [softmax] only lends it its scale. Darknet adds both deltas, which doubles the gradient.
static inline bool layer_is_inert(const Layer *layer) {
    return layer->operation.op == OP_COST && layer->index > 0 && layer[-1].operation.op == OP_SOFTMAX;
}

#endif
