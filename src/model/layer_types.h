// The table of layer types. Each type reads its section, and gives its output's shape and its parameters.
#pragma once

#include "model/layer.h"

// Sets the layer's type from its section's name, and reads the section.
void layer_read(Layer *layer);
