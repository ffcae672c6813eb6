// Which detections of an image are right. As in COCO, each takes the free truth of its class that it overlaps most.
// By darknet's method it has no second choice, and regions are background.
#pragma once

#include "eval/detections.h"

typedef enum { MATCH_TRUTH, MATCH_DETECTION, MATCH_POOLED } MatchKind;

// One truth, one detection with its verdicts, or several false detections of about one confidence. Records are plain
// data: those of several tasks or ranks may be concatenated, and their order never changes the result.
typedef struct {
    int32_t label;
    float confidence; // A truth has that of its right detection, or 0.
    float iou;        // with `truth`
    uint16_t right;   // bit 0 at the chosen IoU threshold, and bits 1 to 10 at 0.5, 0.55 ... 0.95
    uint16_t ignored; // Likewise: it is neither right nor wrong, because it lies on a region.
    int32_t kind, image;
    Box box;
    union {
        int64_t truth; // that a detection has found, or else its nearest, in its image; or -1
        int64_t count; // of pooled detections
    };
} Match;
enum { MATCH_THRESHOLDS = 11 };

// An empty list is all zeros; free() the items at the end.
typedef struct {
    Match *items;
    size_t count, capacity;
} Matches;

typedef struct {
    double iou_threshold;        // darknet's -iou_thresh
    double confidence_threshold; // -thresh: for the counts, precision and recall, never for average precision
    int points;                  // -points: 0 takes the area under the curve, and more its mean at that many recalls
    double nms;                  // the overlap above which a detection is suppressed
    bool as_darknet;
    const float *thresholds; // If this is not NULL, each class has its own confidence threshold.
} MapOptions;

static inline float threshold_of(const MapOptions *options, int label) {
    return options->thresholds ? options->thresholds[label] : (float)options->confidence_threshold;
}

typedef struct {
    int image;
    const Truth *truths; // the objects, and then the regions
    int objects, regions;
} ImageTruths;

// Adds one image's objects, and then its detections, which are most confident first. Separate lists may be filled in
// separate tasks.
bool matches_add_image(Matches *matches, const Detections *detections, ImageTruths image, const MapOptions *options);
