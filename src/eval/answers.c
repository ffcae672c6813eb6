#include "eval/answers.h"

#include "base/csv.h"

#include <float.h>

enum { CLASSIFIER_COLUMNS = 8, DETECTOR_COLUMNS = 16, DETECTION_COLUMNS = 8 };
enum { MOST_SHOWN_DETECTIONS = 32 };

Answer answer_from(const float *probabilities, int classes, int label) {
    int predicted = 0, rank = 0;
    for (int i = 0; i < classes; i++) {
        predicted = probabilities[i] > probabilities[predicted] ? i : predicted;
        rank += i < label ? !(probabilities[i] < probabilities[label]) : probabilities[i] > probabilities[label];
    }
    return (Answer){label, predicted, rank, probabilities[label], probabilities[predicted]};
}

// Many confidences round to 1. Of those, the answer that leaves the least for the truth is the worst.
void answer_mistake(const Answer *answer, Mistake *mistake) {
    double doubt = 1e-10 * log((double)fmaxf(answer->probability, FLT_MIN));
    mistake->severity = answer->predicted == answer->label ? 0 : fmax(answer->confidence - doubt, DBL_MIN);
    mistake->label = answer->label;
    mistake->predicted = answer->predicted;
    mistake->confidence = answer->confidence;
}

static bool counts(float confidence, const MapOptions *options) {
    return confidence > (float)options->confidence_threshold;
}

static JudgedBox judged_truth(const BoxAnswer *answer, int index, const MapOptions *options) {
    bool found = counts(answer->matches.items[index].confidence, options);
    return (JudgedBox){answer->truths[index].box, answer->truths[index].label, 0, found ? BOX_FOUND : BOX_MISSED};
}

static const Match *match_of(const BoxAnswer *answer, size_t detection) {
    return &answer->matches.items[(size_t)answer->truth_count + detection];
}

static JudgedBox judged_detection(const BoxAnswer *answer, size_t index, const MapOptions *options) {
    const Match *match = match_of(answer, index);
    BoxResult result = match->right & 1                             ? BOX_RIGHT
                       : match->iou > (float)options->iou_threshold ? BOX_DUPLICATE
                                                                    : BOX_FALSE;
    return (JudgedBox){answer->detections.items[index].box, match->label, match->confidence, result};
}

static void note_box(Mistake *mistake, JudgedBox box, int room) {
    mistake->counts[box.result]++;
    mistake->severity += box.result == BOX_MISSED ? 1 : box.result == BOX_RIGHT ? 0 : box.confidence;
    if (box.result != BOX_RIGHT && mistake->box_count < room)
        mistake->boxes[mistake->box_count++] = box;
}

void box_mistake(const BoxAnswer *answer, const MapOptions *options, Mistake *mistake) {
    for (size_t i = 0; i < answer->detections.count && counts(match_of(answer, i)->confidence, options); i++)
        note_box(mistake, judged_detection(answer, i, options), MOST_SHOWN_DETECTIONS);
    const BoxResult by_importance[] = {BOX_MISSED, BOX_FOUND};
    for (int round = 0; round < COUNT_OF(by_importance); round++)
        for (int i = 0; i < answer->truth_count; i++)
            if (judged_truth(answer, i, options).result == by_importance[round])
                note_box(mistake, judged_truth(answer, i, options), MOST_MISTAKE_BOXES);
}

void table_heading(const AnswerTable *table, bool detector) {
    csv_heading(table->stream, detector ? CSV_BOX_COLUMNS ",result,iou,true_class,true_name,true_x,true_y,true_width,"
                                                          "true_height"
                                        : CSV_CLASS_COLUMNS ",result,true_class,true_name,true_confidence");
}

static void put_class(const AnswerTable *table, int *column, int label) {
    csv_number(table->stream, column, label);
    csv_text(table->stream, column, strings_at(table->names, label));
}

static void put_box(const AnswerTable *table, int *column, Box box) {
    const float sides[] = {box.x, box.y, box.w, box.h};
    for (int i = 0; i < COUNT_OF(sides); i++)
        csv_number(table->stream, column, sides[i]);
}

void table_add_answer(const AnswerTable *table, const char *file, const Answer *answer) {
    int column = 0;
    csv_text(table->stream, &column, file);
    put_class(table, &column, answer->predicted);
    csv_number(table->stream, &column, answer->confidence);
    csv_text(table->stream, &column, answer->predicted == answer->label ? "right" : "wrong");
    put_class(table, &column, answer->label);
    csv_number(table->stream, &column, answer->probability);
    csv_end(table->stream, &column, CLASSIFIER_COLUMNS);
}

// `truth` may be NULL.
static void put_box_row(const AnswerTable *table, const char *file, JudgedBox box, const Truth *truth, double iou) {
    int column = 0;
    csv_text(table->stream, &column, file);
    if (box.result != BOX_MISSED) {
        put_class(table, &column, box.label);
        csv_number(table->stream, &column, box.confidence);
        put_box(table, &column, box.box);
    }
    while (column < DETECTION_COLUMNS)
        csv_number(table->stream, &column, NAN);
    csv_text(table->stream, &column, BOX_RESULT_NAMES[box.result]);
    if (truth) {
        csv_number(table->stream, &column, iou);
        put_class(table, &column, truth->label);
        put_box(table, &column, truth->box);
    }
    csv_end(table->stream, &column, DETECTOR_COLUMNS);
}

void table_add_boxes(const AnswerTable *table, const char *file, const BoxAnswer *answer, const MapOptions *options) {
    size_t shown = 0;
    for (; shown < answer->detections.count && counts(match_of(answer, shown)->confidence, options); shown++) {
        const Match *match = match_of(answer, shown);
        put_box_row(table, file, judged_detection(answer, shown, options),
                    match->truth < 0 ? NULL : &answer->truths[match->truth], match->iou);
    }
    for (int i = 0; i < answer->truth_count; i++)
        if (judged_truth(answer, i, options).result == BOX_MISSED)
            put_box_row(table, file, judged_truth(answer, i, options), &answer->truths[i], NAN);
    if (shown > 0 || answer->truth_count > 0)
        return;
    int column = 0;
    csv_text(table->stream, &column, file);
    csv_end(table->stream, &column, DETECTOR_COLUMNS);
}
