// A depthwise layer that does not learn computes the 1x1 layer before it, a row at a time. That layer's output is the
// largest tensor of such a block, and so it never leaves the cache.
#pragma once

#include "backends/cpu/kernels/epilogue.h"

#define can_expand ISA_NAME(can_expand)
#define expansion_weights ISA_NAME(expansion_weights)
#define expand_pixels ISA_NAME(expand_pixels)

// For a 1x1 layer that streams, and the depthwise layer after it.
bool can_expand(const Call *producer, const Call *call);
// The producer's, as [channel][filter]. They last as the call's own do.
float *expansion_weights(const Call *producer, const Call *call);
void expand_pixels(const Call *producer, const float *weights, Range pixels, Destination to);
