// Counts of arithmetic.
#pragma once

#include "model/network.h"

// The multiplications and additions of one image's forward pass, by direct convolution.
static inline double layer_flop(const Layer *layer) {
    return 2.0 * (double)layer->weight_count * layer->out.h * layer->out.w;
}

static inline double network_flop(const Network *network) {
    double flop = 0;
    for (int i = 0; i < network->layer_count; i++)
        flop += layer_flop(&network->layers[i]);
    return flop;
}
