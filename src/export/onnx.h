// Writes a network with its weights as an ONNX model. docs/export.md describes the file.
#pragma once

#include "image/fit.h"
#include "model/network.h"

typedef struct {
    const Network *network;
    StateArray parameters;
    const Strings *names; // of the classes
    InputShape input;
    bool with_resize;
    double threshold, nms;   // for the metadata
    const float *thresholds; // NULL where each class has `threshold`
} OnnxModel;

bool onnx_write(const OnnxModel *model, const char *path);
