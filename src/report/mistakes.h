// The images that a network gets most wrong, and their pictures for a page.
#pragma once

#include "base/json.h"
#include "dataset/index.h"
#include "image/draw.h"

enum { MOST_MISTAKES = 40, MOST_MISTAKE_BOXES = 128, MOST_PICTURE_BYTES = 1200000 };

// The first two are true boxes, and the others are detections.
typedef enum { BOX_FOUND, BOX_MISSED, BOX_RIGHT, BOX_FALSE, BOX_DUPLICATE, BOX_IGNORED, BOX_RESULTS } BoxResult;
extern const char *const BOX_RESULT_NAMES[BOX_RESULTS];

typedef struct {
    Box box;
    int label;
    float confidence;
    BoxResult result;
} JudgedBox;

typedef struct {
    int image;       // in the split
    double severity; // 0 for an image without a mistake
    double doubt;    // It is higher where the label is more likely to be wrong.
    JudgedBox worst; // the box that gives the doubt, or a classifier's prediction
    int label;       // a classifier's
    HeatMap heat;    // likewise, once it is known
    // A detector's. The boxes leave out right detections, and any that there is no room for.
    int counts[BOX_RESULTS], box_count;
    JudgedBox boxes[MOST_MISTAKE_BOXES];
} Mistake;

// The worst first. Their order does not depend on the order in which they were offered.
typedef struct {
    Mistake items[MOST_MISTAKES];
    int count;
} Mistakes;

typedef void MistakeHandler(void *context, const Mistake *mistake);
MistakeHandler mistakes_offer; // to a Mistakes
// Adds them to a page's array, with their pictures, as far as a small page has room.
void mistakes_show(cJSON *list, const Mistakes *mistakes, const Split *split);
