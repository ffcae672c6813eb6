// From the inputs of a network's heads to one image's objects. Images may be worked on in separate tasks:
//   1. detections_add_head() for each head;
//   2. make each box relative to the image, if a letterbox was used: two kinds of suppression depend on the aspect;
//   3. detections_suppress() with the last head.
#pragma once

#include "backends/math/box.h"

#define NMS_THRESHOLD 0.45f
#define PREDICTION_THRESHOLD 0.25f
#define EVALUATION_THRESHOLD 0.005f

typedef struct {
    Box box; // not clipped
    int label;
    float confidence; // objectness times the class's probability
} Detection;

// An empty list is all zeros. Set `count` to 0 to use it for another image, and free() the items at the end.
typedef struct {
    Detection *items;
    size_t count, capacity;
    size_t most; // If this is not 0, only so many of the most confident candidates are kept.
} Detections;

// Adds every pair of a finite box and a class whose confidence is above `threshold`.
bool detections_add_head(Detections *detections, const HeadInput *input, float threshold);

// Removes each detection that overlaps a kept, more confident one of its class by more than `iou`, as the head's
// nms_kind measures it. The rest are left most confident first, in an order that does not depend on the one that they
// came in. With NMS_VOTING, each becomes the weighted mean of itself and the closest boxes that it removed.
bool detections_suppress(Detections *detections, const Head *head, float iou);

// The memory of a list with this `most`, and of its suppression.
size_t detections_bytes(size_t most);
