// The table of layer types. A type reads its section and works out its output's shape; both add their faults to the
// cfg's, with section_fault().
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "model/network.h"

struct LayerType {
    const char *name, *alias;
    Op op;
    void (*read)(Layer *layer, Section *section);
    // `in` has the shape of each source. A shape with no channels means that a fault was added.
    Shape (*shape)(const Layer *layer, const Shape *in);
    const char *const *refused; // for refuse_keys()
};

// Sets the layer's type from its section's name, and reads the section.
void layer_read(Layer *layer);

// Refuses keys that would change the arithmetic and are not implemented. The list holds each key, then the one value
// that is accepted because it changes nothing, and ends with NULL.
void refuse_keys(Section *section, const char *const *refused);
#define REFUSE(...) ((const char *const[]){__VA_ARGS__, NULL})
// Accepts keys that change nothing here. The list ends with NULL.
void ignore_keys(Section *section, const char *const *keys);

void read_yolo(Layer *layer, Section *section);
void read_region(Layer *layer, Section *section);
Shape detector_shape(const Layer *layer, const Shape *in);

const char *activation_name(Activation activation);

#endif
