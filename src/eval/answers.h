// What a network made of one validation image, beside the truth: as a mistake to show, and as rows of a CSV file.
#pragma once

#include "eval/match.h"
#include "report/mistakes.h"

#include <stdio.h>

// A classifier's.
typedef struct {
    int image, label, predicted, rank;
    float probability, confidence; // of the label, and of the prediction
} Answer;

Answer answer_from(int image, const float *probabilities, int classes, int label);
void answer_mistake(const Answer *answer, Mistake *mistake);
// From one image's records. Only detections above their confidence threshold count, here and in the table.
void box_mistake(const Match *matches, size_t count, const MapOptions *options, Mistake *mistake);

typedef struct {
    FILE *stream;
    const Strings *names;
} AnswerTable;

void table_heading(const AnswerTable *table, bool detector);
void table_add_answer(const AnswerTable *table, const char *file, const Answer *answer);
// The records are as matches_add_image() leaves them.
void table_add_boxes(const AnswerTable *table, const char *file, const Matches *matches, const MapOptions *options);
