// A network's layers as ONNX nodes, on NCHW tensors, with batch norm folded into the weights.
#pragma once

#include "export/graph.h"
#include "model/network.h"

// Fills `outputs`, which has a value for each layer. A head's value is its input, for heads.h to decode.
bool add_layers(Graph *graph, const Network *network, StateArray parameters, Value images, Value *outputs);
