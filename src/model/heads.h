// The [yolo] and [region] sections, for the table of layer types.
#pragma once

#include "model/layer.h"

void read_yolo(Layer *layer, Section *section);
void read_yolox(Layer *layer, Section *section);
void read_region(Layer *layer, Section *section);
Shape detector_shape(const Layer *layer, const Shape *in);
