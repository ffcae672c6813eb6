// Finds the convolutions of an ONNX file, and which others each one reads. It is no general reader of ONNX.
// Errors leave the naming of the file to the caller.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    const uint8_t *start;
    size_t size;
} Bytes;

typedef struct {
    int64_t sides[4]; // of the weights: filters, channels, height, width
    int64_t stride;
    Bytes weights, biases; // float32
    uint64_t origin;       // of its input
} OnnxConvolution;

// A value's origin tells the convolutions that it comes from, and how they were joined. The graph's input has 0.
uint64_t origin_of_convolution(int number);
uint64_t origin_after_concat(uint64_t so_far, uint64_t part); // It starts at 0. A sum adds the origins.

// In the file's order. The array points into `file`, and is to be freed even after a failure.
bool onnx_convolutions(Bytes file, OnnxConvolution **convolutions, size_t *count);
