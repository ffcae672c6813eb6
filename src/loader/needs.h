// How much memory it takes to decode a split's images, from the files' headers.
#pragma once

#include "dataset/index.h"
#include "image/decoder.h"

typedef struct {
    size_t ordinary; // is enough for nine images in ten
    size_t largest;
    Path largest_path;
} DecodingNeeds;

// Raises `needs` to the split's. It looks at 20,000 images at most, and passes over those that cannot be read.
bool measure_decoding(const Split *split, const DecodeTarget *target, DecodingNeeds *needs);
