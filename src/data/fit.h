// Darknet's preprocessing for inference.
#ifndef DATA_FIT_H
#define DATA_FIT_H

#include "data/image.h"
#include "data/loader.h"

// The image has the input's channels.
void fit_image(const Image *image, const InputShape *input, float *pixels);

#endif
