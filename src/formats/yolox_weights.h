// YOLOX's weights, from an ONNX file of its makers. docs/new.md says how a cfg names them.
#pragma once

#include "model/network.h"

bool is_onnx_file(const char *path);
// The file has no batch norm, so that gets values which change nothing.
bool yolox_read(const Network *network, const char *path, StateArray to, uint32_t *checksum);
