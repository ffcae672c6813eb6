// The images that a network gets most wrong, and their pictures for a page.
#pragma once

#include "base/json.h"
#include "dataset/index.h"

enum { MOST_MISTAKES = 40, MOST_MISTAKE_BOXES = 128, MOST_PICTURE_BYTES = 1200000 };

// The first two are true boxes, and the others are detections.
typedef enum { BOX_FOUND, BOX_MISSED, BOX_RIGHT, BOX_FALSE, BOX_DUPLICATE, BOX_RESULTS } BoxResult;
extern const char *const BOX_RESULT_NAMES[BOX_RESULTS];

typedef struct {
    Box box;
    int label;
    float confidence;
    BoxResult result;
} JudgedBox;

// Plain data, so that ranks can gather it.
typedef struct {
    int image;       // in the split
    double severity; // 0 for an image without a mistake
    // A classifier's.
    int label, predicted;
    float confidence; // of the prediction
    // A detector's. The boxes leave out right detections, and any that there is no room for.
    int counts[BOX_RESULTS], box_count;
    JudgedBox boxes[MOST_MISTAKE_BOXES];
} Mistake;

// The worst first. Their order does not depend on the order in which they were offered.
typedef struct {
    Mistake items[MOST_MISTAKES];
    int count;
} Mistakes;

void mistakes_offer(Mistakes *mistakes, const Mistake *mistake);
// Adds them to a page's array, with their pictures, as far as a small page has room.
void mistakes_show(cJSON *list, const Mistakes *mistakes, const Split *split);
