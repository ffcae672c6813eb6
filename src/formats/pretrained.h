// Fills a network from PyTorch's tensors. Each layer's section names its own, as docs/new.md describes.
#pragma once

#include "formats/safetensors.h"
#include "model/network.h"

// Reads layers until one names no tensors. Only `training` accepts such a backbone, and for it a last layer with
// another number of classes also ends the backbone. The error leaves the naming of the file to the caller.
bool pretrained_read(const Network *network, FILE *stream, bool training, StateArray to, int *layers_loaded,
                     uint32_t *checksum);

// In trainer's own model files, the tensors are named by the numbers of their layers.
#define MODEL_FORMAT "trainer"
bool is_own_model(const Safetensors *file);
// Adds their entries to a header, for bytes that are laid out as in a .weights file.
void describe_tensors(cJSON *header, const Network *network);
