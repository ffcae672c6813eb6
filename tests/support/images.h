// Small image files and data sets for tests.
#ifndef SUPPORT_IMAGES_H
#define SUPPORT_IMAGES_H

#include "support/scratch.h"

#include "image/image.h"

// Release the pixels of both with free(). The pattern has smooth ramps and fine detail, and differs with the seed.
Image pattern_image(int width, int height, int channels, int seed);
Image plain_image(int width, int height, int red, int green, int blue);

typedef struct {
    int across, down; // the subsampling of the chroma; 0 for none
    int orientation;  // 0 for no EXIF block
    bool big_endian, progressive, restarts;
} JpegStyle;

// Each makes the folders on the way. Four channels make a CMYK JPEG, as Adobe stores it.
void write_jpeg(const char *path, const Image *image, JpegStyle style);
void write_png(const char *path, const Image *image);
void write_plain_png(const char *path, int width, int height, int red, int green, int blue);
// Gzipped if the path ends in .gz. `bytes` may be fewer than the sizes promise.
void write_idx(const char *path, const uint32_t *sizes, int rank, const uint8_t *values, size_t bytes);

int largest_difference(const uint8_t *a, const uint8_t *b, size_t count);

#endif
