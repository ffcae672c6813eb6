// One layer of a cfg: its operation, its shapes and its parameters.
#pragma once

#include "backends/backend.h"
#include "base/config.h"

enum { MAX_SOURCES = 16, MAX_SIDE = 16384, MAX_CHANNELS = 1 << 20 };
enum { NETWORK_INPUT = -1 }; // as a source

typedef struct {
    int h, w, c;
} Shape;

// In the order of Parameters. The last two are batch norm's statistics, which are measured and not learned.
typedef enum {
    PARAMETER_WEIGHTS,
    PARAMETER_BIASES,
    PARAMETER_SCALES,
    PARAMETER_MEANS,
    PARAMETER_VARIANCES,
    PARAMETER_KINDS
} ParameterKind;

typedef struct {
    ParameterKind kind;
    int rows, taps, channels; // A device holds them in this order. A file has the last two the other way round.
    float first, spread;      // Training starts from random values within `spread` of `first`.
    size_t offset;            // in a state array
} ParameterArray;

typedef struct Layer Layer;

// A row of the table in layer_types.c. Its functions report what is wrong with section_fault().
typedef struct {
    const char *name, *alias;
    Op op;
    void (*read)(Layer *layer, Section *section);
    Shape (*shape)(const Layer *layer, const Shape *in); // from each source's; without channels after a fault
    void (*parameters)(Layer *layer);                    // fills `arrays`; NULL for a type that has none
    const char *const *refused;                          // for refuse_keys()
} LayerType;

struct Layer {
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

    ParameterArray arrays[PARAMETER_KINDS]; // at most one of each kind, in the order of a .weights file
    int array_count;
    size_t weight_count, learned_count; // The second has the biases and scales too.
    Parameters parameters;
    size_t parameters_start, parameters_end;
};

static inline size_t array_floats(const ParameterArray *array) {
    return (size_t)array->rows * (size_t)array->taps * (size_t)array->channels;
}

// A [cost] after a [softmax] only lends it its scale. Darknet adds both deltas, which doubles the gradient.
static inline bool layer_is_inert(const Layer *layer) {
    return layer->operation.op == OP_COST && layer->index > 0 && layer[-1].operation.op == OP_SOFTMAX;
}

extern const char *const ACTIVATION_NAMES[ACTIVATION_COUNT];
extern const char *const NMS_KIND_NAMES[NMS_KINDS];

void layer_describe(const Layer *layer, char *text, size_t capacity); // "32 3x3/1 bn leaky"
// Equal for layers that differ only in how they are trained, or in how their section is written.
uint64_t layer_fingerprint(const Layer *layer);
// The keys that the fingerprint leaves out, but that change what the weights mean, such as "anchors=10,14 scale_x_y=1".
enum { MEANING_TEXT_BYTES = 2048 };
void layer_meaning(const Layer *layer, char text[MEANING_TEXT_BYTES]);
