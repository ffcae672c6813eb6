// Puts batch norm back into weights that had it folded away.
#pragma once

#include "dataset/index.h"
#include "model/network.h"

// Measures each channel on some training images, and scales each filter so that one learning rate suits all layers.
// With the rolling statistics, the network still gives the same answers.
bool calibrate(Network *network, const Split *images, float *parameters);
