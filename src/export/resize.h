// What data/fit.c does to a picture before the network, and to boxes after it, as ONNX nodes.
#pragma once

#include "export/heads.h"
#include "image/fit.h"

// `picture` is uint8 H x W x C. It gives the network's input, and in `size` the picture's resized height and width.
Value add_fitting(Graph *graph, const InputShape *input, Value picture, Value *size);
// Makes the boxes fractions of that picture.
void add_box_correction(Graph *graph, const InputShape *input, Value size, Candidates *candidates);
