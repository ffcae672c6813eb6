// What a network made of one validation image, beside the truth: as a mistake to show, and as rows of a CSV file.
#pragma once

#include "eval/map.h"
#include "report/mistakes.h"

#include <stdio.h>

// A classifier's.
typedef struct {
    int label, predicted, rank;
    float probability, confidence; // of the label, and of the prediction
} Answer;

// A detector's.
typedef struct {
    Detections detections;
    Matches matches; // as matches_add_image() leaves them
    const Truth *truths;
    int truth_count;
} BoxAnswer;

Answer answer_from(const float *probabilities, int classes, int label);
void answer_mistake(const Answer *answer, Mistake *mistake);
// Only detections above the confidence threshold count, here and in the table.
void box_mistake(const BoxAnswer *answer, const MapOptions *options, Mistake *mistake);

typedef struct {
    FILE *stream;
    const Strings *names;
} AnswerTable;

void table_heading(const AnswerTable *table, bool detector);
void table_add_answer(const AnswerTable *table, const char *file, const Answer *answer);
void table_add_boxes(const AnswerTable *table, const char *file, const BoxAnswer *answer, const MapOptions *options);
