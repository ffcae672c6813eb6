// Saves an image as JPEG or PNG.
#pragma once

#include "image/image.h"

// The bytes of a JPEG file, to be freed.
uint8_t *image_as_jpeg(const Image *image, int quality, size_t *size);
// Atomically. A path that ends in .jpg or .jpeg gets a JPEG, and any other a PNG.
// A picture that `is_painted` gets a comment that says so, by which is_painted() knows the file's bytes.
bool image_write(const char *path, const Image *image, bool is_painted);
bool is_painted(const uint8_t *bytes, size_t size);
