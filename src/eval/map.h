// Mean average precision, by darknet's method: a detection claims the truth of its class that it overlaps most, the
// most confident claim on a truth is right, and the others are wrong, with no second choice.
#pragma once

#include "eval/detections.h"
#include "trainer.h"

typedef enum { MATCH_TRUTH, MATCH_DETECTION, MATCH_POOLED } MatchKind;

// One truth, one detection with its verdicts, or several false detections of about one confidence. Records are plain
// data: those of several tasks or ranks may be concatenated, and their order never changes the result.
typedef struct {
    int32_t label;
    float confidence; // A truth has that of its right detection, or 0.
    float iou;        // with the truth that it claims
    uint16_t right;   // bit 0 at the chosen IoU threshold, and bits 1 to 10 at 0.5, 0.55 ... 0.95
    uint16_t kind;
    union {
        int64_t truth; // that a detection claims, in its image; or -1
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
} MapOptions;

// Adds one image's truths, and then its detections, which are most confident first. Separate lists may be filled in
// separate tasks.
bool matches_add_image(Matches *matches, const Detections *detections, const Truth *truths, int truth_count,
                       const MapOptions *options);

// By class; within one, the truths and then the detections, most confident first.
void matches_sort(Matches *matches);

// Sorts the records, whose labels are below `classes`, and fills one result for each class. What it returns has the
// mean of the classes' average precisions, where one without truths counts as 0, and their pooled counts and ratios.
// A ratio with nothing to divide by is 0, and a false positive has an IoU of 0.
// `curves` is NULL, or gets TRAINER_CURVE_POINTS precisions for each class.
TrainerClassScore measure_map(Matches *matches, const MapOptions *options, int classes, TrainerClassScore *per_class,
                              float *curves);
// Returns the best F1 of the pooled classes, and a confidence threshold that gives it. It sorts the records.
double best_f1(Matches *matches, double *threshold);
