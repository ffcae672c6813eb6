// Where rounding decides a node's deltas. Two devices may land on different sides of a rectifier's corner, or pick
// different winners of a pool, and both are then right. A real network has so many values that some always do.
#pragma once

#include "backends/backend.h"

// What an epilogue does to one channel: before the activation, a value is raw * gain + offset.
typedef struct {
    double gain, offset;
    double reach; // the largest of the terms in that sum, which its rounding is relative to
} ChannelMap;

// `raw` is dense, and `parameters` is the whole state array. It fills one item for each channel.
void map_channels(const Node *node, const float *raw, const float *parameters, ChannelMap *maps);
// Zeroes the dense delta of the node's output wherever a relative error of `rounding` could change the slope.
void clear_near_kinks(const Node *node, const float *raw, const ChannelMap *maps, double rounding, float *delta);
