// Darknet's activations as ONNX nodes. backends/math/activation.h has the formulas.
#pragma once

#include "backends/math/activation.h"
#include "export/graph.h"

Value add_activation(Graph *graph, Value x, Activation kind);
