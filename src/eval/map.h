// Mean average precision, and the thresholds with the best F1.
#pragma once

#include "eval/interval.h"
#include "eval/match.h"
#include "trainer.h"

// By class; within one, the truths and then the detections, most confident first.
void matches_sort(Matches *matches);

// Sorts the records, whose labels are below `classes`, and fills one result for each class. What it returns has the
// mean of the classes' average precisions, and their pooled counts and ratios. A class without truths has no average
// precision; darknet counts it as 0. A ratio with nothing to divide by is 0, and a false positive has an IoU of 0.
// `curves` is NULL, or gets TRAINER_CURVE_POINTS precisions for each class.
TrainerClassScore measure_map(Matches *matches, const MapOptions *options, int classes, TrainerClassScore *per_class,
                              float *curves);
// Of mAP@0.5, from sorted records of this many images.
Jackknife jackknife_map(const Matches *matches, const MapOptions *options, int classes, int images);

// Returns the best F1 of the pooled classes, and a confidence threshold that gives it. `of_classes` gets the same for
// each class; one that is never found gets the pooled one, or else the default. It sorts the records.
double best_f1(Matches *matches, int classes, double *threshold, float *of_classes);
