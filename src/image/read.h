// Decodes JPEG, PNG, BMP, GIF, WebP, TIFF, PPM and PGM, told apart by their content, into upright 8-bit pixels.
#pragma once

#include "image/decoder.h"
#include "trainer.h"

// The image's pixels belong to the decoder, and last until its next use.
bool decode_image(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, Image *image);
// After decode_image(). It warns once in a process.
void warn_if_flattened(const Decoder *decoder, const char *path);
// Makes `result` a blank image in the decoder's spare buffer, and that buffer the current one.
bool decoder_start_copy(Decoder *decoder, Image *result);
// Converts an image to the other count of channels. It must not lie in the decoder's `spare`.
bool decoder_convert(Decoder *decoder, Image *image, int channels);
// From the input's bytes, or else from its file. The error names the path.
bool read_input(Decoder *decoder, const TrainerInput *input, const DecodeTarget *target, Image *image);
// The same at full size, into pixels that are the caller's.
bool image_read(const TrainerInput *input, int channels, Image *image);
// Gives the stored size, the orientation and the decoder's `need`, but no pixels. The error names the path.
bool read_image_header(Decoder *decoder, const char *path, const DecodeTarget *target, StoredImage *stored);
// Folders are listed by this, so that a million images cost no call to stat().
bool has_image_extension(const char *name);
bool has_jpeg_extension(const char *name);
