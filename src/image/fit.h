// Resizes an image for the network: by darknet's arithmetic, or with a filter.
#pragma once

#include "backends/math/truth.h"
#include "image/decoder.h"
#include "trainer.h"

#define LETTERBOX_GREY 0.5f

// A detector may see a large image in parts.
typedef struct {
    int count;         // in a typical image; 0 takes the image whole
    int width, height; // the image's pixels that one input covers
    float overlap;     // the least share of a side that two neighbours have in common
} Tiling;

// The network's input, and how an image is made to fit it for inference.
typedef struct {
    int width, height, channels; // 1 or 3 channels
    Fit fit;
    bool antialias;
    PixelRange range;
    Tiling tiling;
} InputShape;

typedef struct {
    int width, height; // of the image itself, upright; both 0 for one that could not be read
} ImageSize;

static inline DecodeTarget inference_target(const InputShape *input) {
    return (DecodeTarget){.channels = input->channels, .range = input->range};
}

// The image has the input's channels. Both fail only when the decoder can get no working memory.
bool fit_image(Decoder *decoder, const Image *image, const InputShape *input, float *pixels);
// For training, with the same filter. The result belongs to the decoder, and the image may not lie in its `spare`.
bool shrink_to_target(Decoder *decoder, const DecodeTarget *target, Image *image);
// Reads and fits one image. It may be called from a task.
bool load_input(Decoder *decoder, const TrainerInput *source, const InputShape *input, float *pixels, ImageSize *size);

// Turns a box relative to the network's input into one relative to the image.
Box box_on_image(Box box, const InputShape *input, ImageSize size);
