// Finds the objects of a large image in overlapping tiles, and joins them so that one on a seam counts once.
#pragma once

#include "eval/inference.h"

enum { MOST_TILES_AT_ONCE = 8, MOST_TILES = 100000 };

// What the host needs for it, beside the image.
size_t tiles_bytes(const InputShape *input);
// The detections are as inference_detections() gives them, and their `most` holds for the whole image.
Outcome detect_in_tiles(Inference *inference, const Image *image, float threshold, float nms, Detections *detections);
