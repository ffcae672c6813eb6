// Carries what one network has learnt over to the same network with other classes.
#pragma once

#include "new/cfg_editor.h"

// The network that a new one starts from. It starts as zeros.
typedef struct {
    Network *network;
    float *parameters; // NULL without weights
    int layers_loaded;
    int *old_classes; // for each class of the data, its number in this network; -1 for a new one
    int classes_kept;
    bool is_folded; // Its batch norm changes nothing yet.
} Source;

// Gives every head this many classes, and the layer before it the filters for them.
bool set_classes(CfgEditor *editor, const Network *network, int classes);

// Reads weights for the source's network, which it replaces if they were made for another number of classes. `names`
// are the data's classes. `text` is the cfg, or NULL if that is a file.
bool source_load(Source *source, const char *text, const char *weights, const Strings *names);
void source_free(Source *source);

// Whether the layer of the new network starts, wholly or for some classes, from what the source has learnt.
bool keeps_layer(const Source *source, const Layer *layer);
// The root mean square of the kept convolutions' weights, as the median over the layers that will learn. 0 for none.
double typical_weight(const Source *source, const Network *network);
// The new network's starting weights, to be freed. `image_boxes` is the mean number of a detector's objects.
float *starting_parameters(const Source *source, const Network *network, uint64_t seed, double image_boxes);
