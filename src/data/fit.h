// Darknet's preprocessing for inference.
#pragma once

#include "backends/math/truth.h"
#include "data/image.h"

// The network's input, and how an image is made to fit it for inference.
typedef enum { FIT_COVER, FIT_STRETCH, FIT_LETTERBOX } Fit; // classifiers cover

typedef struct {
    int width, height, channels; // 1 or 3 channels
    Fit fit;
} InputShape;

typedef struct {
    int width, height; // of the image itself, upright; both 0 for one that could not be read
} ImageSize;

// The image has the input's channels.
void fit_image(const Image *image, const InputShape *input, float *pixels);
// Reads and fits one file. It may be called from a task.
bool load_input(const char *path, const InputShape *input, float *pixels, ImageSize *size);

// Turns a box relative to the network's input into one relative to the image. Only a letterbox changes it.
Box box_on_image(Box box, const InputShape *input, ImageSize size);
