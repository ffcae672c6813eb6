#include "eval/answers.h"

#include "base/csv.h"

#include <float.h>

enum { CLASSIFIER_COLUMNS = 8, DETECTOR_COLUMNS = 16, DETECTION_COLUMNS = 8 };
enum { MOST_SHOWN_DETECTIONS = 32 };

Answer answer_from(int image, const float *probabilities, int classes, int label) {
    int predicted = 0, rank = 0;
    for (int i = 0; i < classes; i++) {
        predicted = probabilities[i] > probabilities[predicted] ? i : predicted;
        rank += i < label ? !(probabilities[i] < probabilities[label]) : probabilities[i] > probabilities[label];
    }
    return (Answer){image, label, predicted, rank, probabilities[label], probabilities[predicted]};
}

// Many confidences round to 1. Of those, the answer that leaves the least for the truth is the worst.
void answer_mistake(const Answer *answer, Mistake *mistake) {
    double doubt = -log((double)fmaxf(answer->probability, FLT_MIN));
    *mistake = (Mistake){answer->image, .doubt = doubt, .label = answer->label};
    mistake->severity = answer->predicted == answer->label ? 0 : fmax(answer->confidence + 1e-10 * doubt, DBL_MIN);
    mistake->worst = (JudgedBox){.label = answer->predicted, .confidence = answer->confidence};
}

static bool is_shown(const Match *match, const MapOptions *options) {
    return match->kind == MATCH_TRUTH || match->confidence > threshold_of(options, match->label);
}

static JudgedBox judged(const Match *match, const MapOptions *options) {
    if (match->kind == MATCH_TRUTH)
        return (JudgedBox){match->box, match->label, 0,
                           match->confidence > threshold_of(options, match->label) ? BOX_FOUND : BOX_MISSED};
    BoxResult result = match->right & 1                             ? BOX_RIGHT
                       : match->ignored & 1                         ? BOX_IGNORED
                       : match->iou > (float)options->iou_threshold ? BOX_DUPLICATE
                                                                    : BOX_FALSE;
    return (JudgedBox){match->box, match->label, match->confidence, result};
}

// A sure detection far from any label suggests a missing label. A label that nothing comes near may be wrong, but is
// more often only hard.
static double doubt_in(const Match *match, BoxResult result) {
    return result == BOX_FALSE    ? match->confidence * (1 - match->iou)
           : result == BOX_MISSED ? (1 - match->confidence) / 2
                                  : 0;
}

void box_mistake(const Match *matches, size_t count, const MapOptions *options, Mistake *mistake) {
    const BoxResult by_importance[] = {BOX_FALSE, BOX_DUPLICATE, BOX_MISSED, BOX_FOUND, BOX_RIGHT};
    *mistake = (Mistake){.image = matches->image};
    for (const BoxResult *result = by_importance; result < by_importance + COUNT_OF(by_importance); result++)
        for (const Match *match = matches; match < matches + count; match++) {
            JudgedBox box = judged(match, options);
            if (box.result != *result || !is_shown(match, options))
                continue;
            mistake->counts[box.result]++;
            mistake->severity += box.result == BOX_MISSED ? 1 : box.result == BOX_RIGHT ? 0 : box.confidence;
            if (doubt_in(match, box.result) > mistake->doubt)
                mistake->doubt = doubt_in(match, box.result), mistake->worst = box;
            int room = match->kind == MATCH_TRUTH ? MOST_MISTAKE_BOXES : MOST_SHOWN_DETECTIONS;
            if (box.result != BOX_RIGHT && mistake->box_count < room)
                mistake->boxes[mistake->box_count++] = box;
        }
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
static void put_box_row(const AnswerTable *table, const char *file, JudgedBox box, const Match *truth, double iou) {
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

void table_add_boxes(const AnswerTable *table, const char *file, const Matches *matches, const MapOptions *options) {
    const Match *first = matches->items, *end = first + matches->count;
    size_t shown = 0;
    for (const Match *match = first; match < end; shown += is_shown(match++, options))
        if (match->kind == MATCH_DETECTION && is_shown(match, options))
            put_box_row(table, file, judged(match, options), match->truth < 0 ? NULL : &first[match->truth],
                        match->iou);
    for (const Match *match = first; match < end; match++)
        if (judged(match, options).result == BOX_MISSED)
            put_box_row(table, file, judged(match, options), match, NAN);
    if (shown > 0)
        return;
    int column = 0;
    csv_text(table->stream, &column, file);
    csv_end(table->stream, &column, DETECTOR_COLUMNS);
}
