// Reads safetensors files: the length of a header, that header as JSON, and then the bytes of every tensor.
// Errors leave the naming of the file to the caller.
#pragma once

#include "base/json.h"

#include <stdint.h>
#include <stdio.h>

enum { MAX_TENSOR_RANK = 8 };

typedef struct {
    int rank;
    int64_t sides[MAX_TENSOR_RANK];
} TensorShape;

typedef struct {
    FILE *stream;
    cJSON *header;   // an entry for each tensor that has not been read yet
    cJSON *metadata; // or NULL
    int64_t data_start;
} Safetensors;

// By its name, or by its first bytes, since a download cache may keep it under a name without an extension.
bool is_safetensors_file(const char *path);

// Refuses a file that is cut short. Close it even after a failure; the stream stays the caller's.
bool safetensors_open(Safetensors *file, FILE *stream);
void safetensors_close(Safetensors *file);

// Whether there is such a tensor, with this shape. Sides of 1 are ignored, so that a matrix suits a 1x1 convolution.
bool safetensors_has(const Safetensors *file, const char *name, const TensorShape *shape); // NULL takes any shape
// Gives its values as fp32. Each tensor can be read once.
bool safetensors_read(Safetensors *file, const char *name, TensorShape shape, float *values);
// The name of a tensor of this rank that has not been read, or NULL.
const char *safetensors_unread(const Safetensors *file, int rank);
