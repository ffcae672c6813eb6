// An image in memory.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_IMAGE_SIDE = 65500, MAX_IMAGE_PIXELS = 1 << 27, MAX_IMAGE_FILE_BYTES = 1 << 29 };

// Bytes that may be read after a decoded image's last pixel, so that the kernels can load whole words.
enum { IMAGE_SLACK = 8 };

typedef struct {
    int width, height, channels; // 1 or 3 channels
    uint8_t *pixels;             // dense HWC; release with free()
} Image;

typedef struct {
    int left, top, right, bottom; // The last two are just outside.
} Area;

// The values of a 16-bit or 32-bit image that become black and white. Zeros stand for the whole range of its type.
typedef struct {
    float low, high;
} PixelRange;

// How an image is resized to a shape other than its own.
typedef enum { FIT_COVER, FIT_STRETCH, FIT_LETTERBOX } Fit;

static inline size_t image_bytes(const Image *image) {
    return (size_t)image->width * (size_t)image->height * (size_t)image->channels;
}

static inline uint8_t *pixel_at(const Image *image, int x, int y) {
    return image->pixels + ((size_t)y * (size_t)image->width + (size_t)x) * (size_t)image->channels;
}
