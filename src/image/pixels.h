// The loader's vector kernels.
#pragma once

#include "base/isa.h"
#include "image/image.h"

enum { MAX_BLUR_RADIUS = 32 };

// How a source image appears on a canvas. Pixel (x, y) shows the source at origin + x * across + y * down, where whole
// numbers are the centres of the source's pixels.
typedef struct {
    float origin[2], across[2], down[2];
    float hue, saturation, exposure; // a shift in turns, and two factors
    uint8_t outside[3];
} Projection;

typedef struct {
    // Crops, resizes, rotates, flips and recolours in one pass. The source needs IMAGE_SLACK.
    void (*paint)(const Image *source, const Projection *projection, Area area, const Image *canvas);
    // Averages `other` into `pixels`.
    void (*average)(uint8_t *pixels, const uint8_t *other, size_t count);
    // A Gaussian of 2 * radius + 1 taps. `rows` has room for 2 * (width + radius) pixels of floats.
    void (*blur)(const Image *source, int radius, float *rows, const Image *result);
    void (*add_noise)(uint8_t *pixels, size_t count, float deviation, uint64_t key);
    // For each column of the area, the sum of its pixels times a weight for each row.
    void (*sum_rows)(const Image *source, Area area, const float *weights, float *sums);
} PixelKernels;

ISA_DECLARE(PixelKernels, pixel_kernels);
