// What a network's heads compute from their inputs, as ONNX nodes.
#pragma once

#include "export/graph.h"
#include "model/network.h"

// Of M candidates. Each is N x M x 2, except the scores, which are N x M x classes.
typedef struct {
    Value centres, sizes, scores;
    int64_t count;
} Candidates;

// `outputs` are those of add_layers().
Value add_probabilities(Graph *graph, const Network *network, const Value *outputs);
// In the order of the heads, then of their cells by rows, then of their anchors.
bool add_candidates(Graph *graph, const Network *network, const Value *outputs, Candidates *candidates);
