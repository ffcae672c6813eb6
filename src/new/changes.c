// The classifier is kernel ridge regression. It has a closed form for the answer that it would give to a preview
// without having been fitted to it, so every preview serves for the fit and for the test.
#include "new/changes.h"

#include "base/memory.h"
#include "base/team.h"

#include <stdlib.h>
#include <string.h>

enum { USUAL_SAMPLE = 320, LARGEST_SAMPLE = 1024, LEAST_SAMPLE = 24, PER_CLASS = 10, LEAST_PER_CLASS = 4 };
enum { LEAST_CONFUSIONS = 8, LEAST_OF_RARE_CLASS = 2 };              // Fewer may be chance.
static const double MOST_CONFUSED = 0.7, MOST_MOVED = 0.3;           // of two classes' right answers
static const double LEAST_SKILL = 0.3;                               // of the way from guessing to making no mistake
static const double LEAST_KEPT = 0.8, LEAST_KEPT_UPSIDE_DOWN = 0.96; // of all right answers
static const double RIDGE = 0.05;
static const double SHARE_OF_RUN = 0.12; // of its pixels. Training on one costs over twice as much as a look at it.
static const float KIND_WEIGHTS[FEATURE_KINDS] = {1, 0.5f, 0.25f};

typedef struct {
    const int *labels;
    int count, classes;
    int real_classes; // without a detector's background
    Features features;
    Change shown;                 // or CHANGE_COUNT for none
    double *inverse;              // of the ridge's matrix
    double *likeness;             // of each preview that is shown to each unchanged one
    double *weights, *scores;     // [preview][class]
    int *answers, *plain_answers; // The second are for unchanged previews.
} Probe;

static float *features_of(const Probe *probe, Change change, int index) {
    return probe->features.rows + ((size_t)change * probe->count + index) * probe->features.starts[FEATURE_KINDS];
}

// Afterwards, the mean squared distance between two previews is 1.
static void weigh_features(const Probe *probe) {
    const int *starts = probe->features.starts;
    float total = 0;
    for (int kind = 0; kind < FEATURE_KINDS; kind++)
        total += starts[kind + 1] > starts[kind] ? KIND_WEIGHTS[kind] : 0;
    for (int kind = 0; kind < FEATURE_KINDS; kind++) {
        double spread = 0;
        for (int at = starts[kind]; at < starts[kind + 1]; at++) {
            double sum = 0, squares = 0;
            for (int i = 0; i < probe->count; i++) {
                double value = features_of(probe, CHANGE_COUNT, i)[at];
                sum += value, squares += value * value;
            }
            spread += 2 * (squares - sum * sum / probe->count) / probe->count;
        }
        float factor = spread > 1e-12 ? (float)sqrt(KIND_WEIGHTS[kind] / total / spread) : 0;
        for (int row = 0; row < (CHANGE_COUNT + 1) * probe->count; row++)
            for (int at = starts[kind]; at < starts[kind + 1]; at++)
                features_of(probe, 0, row)[at] *= factor;
    }
}

static void find_likeness(void *context, int index, int worker) {
    (void)worker;
    const Probe *probe = context;
    const float *own = features_of(probe, probe->shown, index);
    for (int i = 0, length = probe->features.starts[FEATURE_KINDS]; i < probe->count; i++) {
        const float *other = features_of(probe, CHANGE_COUNT, i);
        float distance = 0;
#pragma omp simd reduction(+ : distance) simdlen(16)
        for (int at = 0; at < length; at++)
            distance += (own[at] - other[at]) * (own[at] - other[at]);
        probe->likeness[(size_t)index * probe->count + i] = exp(-(double)distance);
    }
}

// Gauss and Jordan's method, in place. The matrix is positive definite, so it needs no pivoting.
static void fit(const Probe *probe) {
    size_t count = (size_t)probe->count;
    double *matrix = memcpy(probe->inverse, probe->likeness, count * count * sizeof *matrix);
    for (size_t i = 0; i < count; i++)
        matrix[i * count + i] += RIDGE;
    for (size_t i = 0; i < count; i++) {
        double *pivot = matrix + i * count, scale = 1 / pivot[i];
        pivot[i] = 1;
        for (size_t j = 0; j < count; j++)
            pivot[j] *= scale;
        for (double *row = matrix; row < matrix + count * count; row += count) {
            double factor = row == pivot ? 0 : row[i];
            row[i] -= factor;
#pragma omp simd
            for (size_t j = 0; j < count; j++)
                row[j] -= factor * pivot[j];
        }
    }
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            probe->weights[i * probe->classes + probe->labels[j]] += matrix[i * count + j];
}

// Leaving a preview out takes its own weights away, in the measure in which the answer rests on it.
static void find_answer(void *context, int index, int worker) {
    (void)worker;
    const Probe *probe = context;
    size_t count = (size_t)probe->count, classes = (size_t)probe->classes;
    const double *likeness = probe->likeness + index * count, *inverse = probe->inverse + index * count;
    double *scores = memset(probe->scores + index * classes, 0, classes * sizeof *scores), share = 0;
    for (size_t i = 0; i < count; i++) {
        share += likeness[i] * inverse[i] / inverse[index];
        for (size_t label = 0; label < classes; label++)
            scores[label] += likeness[i] * probe->weights[i * classes + label];
    }
    int *answer = &probe->answers[index];
    *answer = 0;
    for (size_t label = 0; label < classes; label++) {
        scores[label] -= share * probe->weights[index * classes + label];
        *answer = scores[label] > scores[*answer] ? (int)label : *answer;
    }
}

static void answer(Probe *probe, Change shown) {
    probe->shown = shown;
    team_run("likeness", probe->count, find_likeness, probe);
    if (shown == CHANGE_COUNT)
        fit(probe);
    team_run("answers", probe->count, find_answer, probe);
}

// Of the previews of a class, how many get this answer. Either may be ANY, and the answer may be RIGHT.
enum { ANY = -1, RIGHT = -2 };

static int tally(const Probe *probe, const int *answers, int label, int wanted) {
    int count = 0;
    for (int i = 0; i < probe->count; i++)
        count += (label == ANY || probe->labels[i] == label) &&
                 (wanted == ANY || answers[i] == (wanted == RIGHT ? probe->labels[i] : wanted));
    return count;
}

static int confusions(const Probe *probe, const int *answers, int a, int b) {
    return tally(probe, answers, a, b) + tally(probe, answers, b, a);
}

// A test says nothing of classes that it cannot tell apart in the first place.
static bool tells_classes_apart(const Probe *probe) {
    const int *answers = probe->plain_answers;
    int largest = 0;
    for (int a = 0; a < probe->classes; a++) {
        largest = MAX(largest, tally(probe, answers, a, ANY));
        for (int b = 0; b < a; b++) {
            int mixed = confusions(probe, answers, a, b);
            if (mixed >= LEAST_CONFUSIONS &&
                mixed > MOST_CONFUSED * (tally(probe, answers, a, a) + tally(probe, answers, b, b)))
                return false;
        }
    }
    return tally(probe, answers, ANY, RIGHT) > largest + LEAST_SKILL * (probe->count - largest);
}

// Any change costs a few answers, since the classifier has not seen it. One that changes a label moves many of them
// between the same two classes.
static bool moves_answers(const Probe *probe) {
    const int *before = probe->plain_answers, *after = probe->answers;
    for (int a = 0; a < probe->classes; a++)
        for (int b = 0; b < a; b++) {
            int moved = confusions(probe, after, a, b) - confusions(probe, before, a, b);
            if (moved >= LEAST_CONFUSIONS &&
                moved > MOST_MOVED * (tally(probe, before, a, a) + tally(probe, before, b, b)))
                return true;
        }
    return false;
}

// A rare class has too few previews for those counts. It must keep over half of its right answers, and have some.
static bool spares_rare_classes(const Probe *probe) {
    for (int label = 0; label < probe->real_classes; label++) {
        int count = tally(probe, probe->answers, label, ANY);
        if (count >= LEAST_OF_RARE_CLASS && count < LEAST_CONFUSIONS &&
            2 * tally(probe, probe->answers, label, RIGHT) <= MAX(tally(probe, probe->plain_answers, label, RIGHT), 1))
            return false;
    }
    return true;
}

static void judge(Probe *probe, bool is_safe[CHANGE_COUNT]) {
    static const char *const names[] = {"mirroring", "turning upside down", "changing the brightness",
                                        "changing the saturation"};
    weigh_features(probe);
    answer(probe, CHANGE_COUNT);
    memcpy(probe->plain_answers, probe->answers, (size_t)probe->count * sizeof(int));
    bool has_evidence = tells_classes_apart(probe);
    for (Change change = 0; change < CHANGE_COUNT; change++) {
        answer(probe, change);
        double kept =
            (double)tally(probe, probe->answers, ANY, RIGHT) / MAX(tally(probe, probe->plain_answers, ANY, RIGHT), 1);
        const char *why = NULL;
        if (moves_answers(probe) || kept < LEAST_KEPT)
            why = "with it, images were taken for other classes";
        else if (!has_evidence)
            why = "a quick test could not tell the classes apart";
        else if (!spares_rare_classes(probe))
            why = "it may not keep a rare class";
        else if (change == CHANGE_UPSIDE_DOWN && kept < LEAST_KEPT_UPSIDE_DOWN)
            why = "the images have a right way up";
        is_safe[change] = !why;
        note("%-9s %s is %s: %s", change ? "" : "augment", names[change], why ? "off" : "safe",
             why ? why : "it keeps the classes");
    }
}

static bool run_probe(Probe *probe, bool is_safe[CHANGE_COUNT]) {
    size_t count = (size_t)probe->count, classes = (size_t)probe->classes;
    probe->inverse = allocate(2 * count * (count + classes), sizeof(double));
    probe->answers = allocate(2 * count, sizeof(int));
    bool ok = probe->inverse && probe->answers;
    if (ok) {
        probe->likeness = probe->inverse + count * count, probe->weights = probe->likeness + count * count;
        probe->scores = probe->weights + count * classes, probe->plain_answers = probe->answers + count;
        judge(probe, is_safe);
    }
    free(probe->inverse);
    free(probe->answers);
    return ok;
}

bool test_changes(const Survey *survey, const Source *source, double run_pixels, uint64_t seed,
                  bool is_safe[CHANGE_COUNT]) {
    int classes = survey->data->classes + survey->detector, channels = source->network->input.c;
    int most = MIN(MAX(USUAL_SAMPLE, PER_CLASS * classes), LARGEST_SAMPLE);
    if (has_learnt_features(source))
        most = (int)fmin(most, SHARE_OF_RUN * run_pixels / ((CHANGE_COUNT + 1) * PREVIEW_SIDE * PREVIEW_SIDE));
    Previews previews = {0};
    bool ok = most < LEAST_PER_CLASS * classes || (channels != 1 && channels != 3) ||
              take_previews(survey->data, channels, most, seed, &previews);
    Probe probe = {previews.labels, previews.count, classes, .real_classes = survey->data->classes};
    if (ok && previews.count < LEAST_SAMPLE)
        note("augment   no mirroring and no change of brightness or saturation: the sample is too small to show that "
             "they keep the "
             "classes");
    else if (ok)
        ok = find_features(&previews, source, &probe.features) && run_probe(&probe, is_safe);
    free(probe.features.rows);
    free(previews.labels);
    free(previews.pixels);
    return ok;
}
