// Draws boxes and captions on an image, and saves it.
#pragma once

#include "backends/math/truth.h"
#include "image/image.h"

// An outline in the colour of the class, under its caption, which may be NULL. Text is ASCII: the rest is drawn as "?".
void draw_box(Image *image, Box box, int label, const char *caption);
// A caption in the colour of the class. Line 0 is in the top left corner.
void draw_caption(Image *image, int line, int label, const char *caption);

// Lays `count` images of one size out in a grid, on a new image.
bool image_grid(const Image *images, int count, Image *grid);

// The bytes of a JPEG file, to be freed.
uint8_t *image_as_jpeg(const Image *image, int quality, size_t *size);
// Atomically. A path that ends in .jpg or .jpeg gets a JPEG, and any other a PNG.
bool image_write(const char *path, const Image *image);
