#include "report/learning.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

typedef enum { GUESSING, OVERFITTING, IMPROVING, SETTLED, UNKNOWN } Learning;

static const struct {
    const char *word, *advice;
} VERDICTS[] = {
    {"guessing", "Look at the images and their labels with `trainer check --preview`. Then train for more steps, or "
                 "try another learning_rate. If the run began from random weights, use `trainer new`."},
    {"overfitting",
     "Add more images, or more augmentation. If the run began from random weights, start from pretrained "
     "ones with `trainer new`. The model file has the best weights."},
    {"improving", "Train longer: give the same command a higher --epochs, or raise max_batches."},
    {"settled", "To do better, look for wrong labels among the mistakes in the report, add images, or try a larger "
                "input or network. A much longer run may also gain a little."},
    {"unknown", "Train for more steps, or validate more often."},
};

enum { FEW_IMAGES = 30, LEAST_VALIDATIONS = 5 };
static const double LEAST_USEFUL_MAP = 0.05, LEAST_CHANGE = 0.02, OVERFITTED_GAP = 0.15;
static const double SURE_LOSS = 0.3; // With a higher loss, even a perfect score on a few images has room to improve.
static const double LATE = 0.75;     // The training loss after this share of the run is its late one.
static const double GOOD_MAP = 0.9;  // Below this, a detector whose loss still falls has more to gain.

static double last_value(const HistorySample *sample, Column column) {
    return sample->rows[sample->count - 1].values[column];
}

// The change over the later half of the validations, along the line that fits them best. A falling rate flattens the
// end of any run, so less would show no trend.
static double trend_of(const HistorySample *sample, Column column) {
    const HistoryRow *first = &sample->rows[(sample->count - 1) / 2], *last = &sample->rows[sample->count - 1];
    double middle = 0, products = 0, squares = 0;
    for (const HistoryRow *row = first; row <= last; row++)
        middle += row->values[COLUMN_STEP] / (double)(last - first + 1);
    for (const HistoryRow *row = first; row <= last; row++) {
        products += (row->values[COLUMN_STEP] - middle) * row->values[column];
        squares += pow(row->values[COLUMN_STEP] - middle, 2);
    }
    return products / squares * (last->values[COLUMN_STEP] - first->values[COLUMN_STEP]);
}

// The row with the highest value, or with `sign` -1 the lowest.
static const double *peak_row(const HistorySample *sample, Column column, int sign) {
    const double *peak = sample->rows[0].values;
    for (int i = 1; i < sample->count; i++)
        peak = sign * sample->rows[i].values[column] > sign * peak[column] ? sample->rows[i].values : peak;
    return peak;
}

// The mean over a part of the rows, which has at least one.
static double training_loss(const History *history, double from, double to) {
    const HistorySample *steps = &history->steps;
    int first = MIN((int)(from * steps->count), steps->count - 1), end = MAX((int)(to * steps->count), first + 1);
    double sum = 0;
    for (int i = first; i < end; i++)
        sum += steps->rows[i].values[COLUMN_LOSS];
    return sum / (end - first);
}

static bool training_loss_is_falling(const History *history) {
    double before = training_loss(history, 0.4, 0.6), lately = training_loss(history, LATE, 1);
    return lately < 0.9 * before && before - lately > LEAST_CHANGE;
}

// Two standard errors of a share that is measured on the validation images.
static double noise_in(double share, Yardstick yardstick) {
    return fmax(2 * sqrt(share * (1 - share) / yardstick.images), LEAST_CHANGE);
}

static bool is_guessing(double best, Yardstick yardstick) {
    double guess = yardstick.commonest;
    return yardstick.detector ? best < LEAST_USEFUL_MAP
                              : guess < 1 && best <= guess + fmin(noise_in(guess, yardstick), (1 - guess) / 2);
}

static bool is_overfitting(const History *history, Column column, Yardstick yardstick) {
    const HistorySample *scores = &history->validations;
    const double *best = peak_row(scores, column, 1);
    double last = last_value(scores, column), fitted = training_loss(history, 0.9, 1);
    double noise = fmax(noise_in(last, yardstick), yardstick.detector ? 0.05 : 0);
    bool has_trend = scores->count >= LEAST_VALIDATIONS;
    if (has_trend && last < best[column] - noise && fitted < best[COLUMN_AVERAGE_LOSS])
        return true;
    if (yardstick.detector)
        return false;
    // With this loss, the network gives the right class of a training image about this probability.
    if (exp(yardstick.least_loss - fitted) - last > fmax(OVERFITTED_GAP, noise))
        return true;
    const double *calmest = peak_row(scores, COLUMN_VALIDATION_LOSS, -1);
    // Label smoothing raises a loss that is near 0, and that does no harm.
    double too_high = fmax(1.25 * calmest[COLUMN_VALIDATION_LOSS] + 0.05, SURE_LOSS);
    return has_trend && last_value(scores, COLUMN_VALIDATION_LOSS) > too_high && fitted < calmest[COLUMN_AVERAGE_LOSS];
}

static Learning judge_trend(const History *history, Column column, Yardstick yardstick) {
    const HistorySample *scores = &history->validations;
    double last = last_value(scores, column), loss = last_value(scores, COLUMN_VALIDATION_LOSS);
    if (scores->count < LEAST_VALIDATIONS)
        return training_loss_is_falling(history) ? IMPROVING : UNKNOWN;
    if (last > 1 - LEAST_CHANGE / 2 && (yardstick.detector || loss < SURE_LOSS))
        return SETTLED;
    double gain = trend_of(scores, column);
    bool improves = yardstick.detector ? gain > fmin(LEAST_CHANGE, 0.1 * last) ||
                                             (last < GOOD_MAP && training_loss_is_falling(history))
                                       : gain > noise_in(last, yardstick) || -trend_of(scores, COLUMN_VALIDATION_LOSS) >
                                                                                 fmax(0.1 * loss, 2 * LEAST_CHANGE);
    return improves ? IMPROVING : SETTLED;
}

static Learning judge_scores(const History *history, Yardstick yardstick, char *text, size_t capacity) {
    Column column = yardstick.detector ? COLUMN_MAP50 : COLUMN_TOP1;
    double best = peak_row(&history->validations, column, 1)[column];
    if (is_guessing(best, yardstick)) {
        if (yardstick.detector)
            snprintf(text, capacity, "The model is no better than guessing: its best mAP@0.5 is %.1f%%.", 100 * best);
        else
            snprintf(text, capacity,
                     "The model is no better than guessing: its best accuracy is %.0f%%, and giving every image the "
                     "most common class scores %.0f%%.",
                     100 * best, 100 * yardstick.commonest);
        return GUESSING;
    }
    Learning learning =
        is_overfitting(history, column, yardstick) ? OVERFITTING : judge_trend(history, column, yardstick);
    snprintf(text, capacity, "%s",
             learning == OVERFITTING
                 ? "The model is overfitting: it learns its training images, and does much worse on new ones."
             : learning == IMPROVING ? "The model is still improving."
             : learning == UNKNOWN   ? "There are too few validations to tell whether the model still improves."
                                     : "The model has settled.");
    return learning;
}

static Learning judge_loss(const History *history, char *text, size_t capacity) {
    bool fell = training_loss(history, LATE, 1) < 0.9 * history->steps.rows[0].values[COLUMN_LOSS];
    Learning learning = !fell ? GUESSING : training_loss_is_falling(history) ? IMPROVING : SETTLED;
    snprintf(text, capacity, "The training loss %s. Without a validation, overfitting cannot be seen.",
             !fell                   ? "has hardly fallen"
             : learning == IMPROVING ? "is still falling"
                                     : "has settled");
    return learning;
}

const char *judge_learning(const History *history, Yardstick yardstick, char *text, size_t capacity) {
    text[0] = '\0';
    if (history->steps.count == 0)
        return "";
    Learning learning = history->validations.count > 0 && yardstick.images > 0
                            ? judge_scores(history, yardstick, text, capacity)
                            : judge_loss(history, text, capacity);
    if (yardstick.images > 0 && yardstick.images < FEW_IMAGES)
        append_text(text, capacity, " This is uncertain, since there are fewer than %d validation images.", FEW_IMAGES);
    append_text(text, capacity, " %s", VERDICTS[learning].advice);
    return VERDICTS[learning].word;
}

const char *learning_word(const char *word) {
    for (int i = 0; i < COUNT_OF(VERDICTS); i++)
        if (strcmp(word, VERDICTS[i].word) == 0)
            return VERDICTS[i].word;
    return "";
}
