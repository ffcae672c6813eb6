// Bilinear resizing. To avoid aliasing, its triangle widens as the image shrinks, so that every pixel of the source
// counts. Pillow, torchvision and ONNX's Resize with antialias=1 do the same.
#pragma once

#include "image/decoder.h"

// The image is resized to `width` x `height`, of which only `window` is computed.
typedef struct {
    int64_t width, height;
    int64_t left, top; // of the window
    int columns, rows;
    bool as_darknet; // Only two neighbours count, and the corners are aligned.
} Resizing;

// Gets one row of the window, with values from 0 to 255.
typedef void RowHandler(void *context, int row, const float *values, size_t count);

// The decoder lends the working memory. It fails only when that runs out.
bool filter_image(Decoder *decoder, const Image *image, Resizing resizing, RowHandler *handle, void *context);
