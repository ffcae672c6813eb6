// Results that several commands print, as text and as JSON.
#include "cli/cli.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TrainerStatus print_json(cJSON *value) {
    char *text = json_text(value, false);
    cJSON_Delete(value);
    if (!text)
        return TRAINER_ERROR;
    console_clear();
    puts(text);
    free(text);
    return TRAINER_OK;
}

static void add_class(cJSON *object, const TrainerScore *all, int label) {
    const TrainerClassScore *score = &all->classes[label];
    bool detector = all->detector;
    json_add_string(object, "name", score->name);
    json_add_number(object, detector ? "boxes" : "images", score->truths);
    json_add_figure(object, detector ? "recall" : "accuracy", score->recall);
    json_add_figure(object, "precision", score->precision);
    if (detector) {
        json_add_figure(object, "ap50", score->ap50);
        json_add_figure(object, "ap50_95", score->ap50_95);
        json_add_figure(object, "thresh", all->thresholds[label]);
        json_add_figure(object, "best_thresh", all->best_thresholds[label]);
    }
}

void add_score(cJSON *object, const TrainerScore *score) {
    if (score->detector) {
        json_add_figure(object, "map50", score->map50);
        json_add_figure(object, "map50_95", score->map50_95);
        json_add_figure(object, "best_thresh", score->best_thresh);
        json_add_figure(object, "best_f1", score->best_f1);
    } else {
        json_add_figure(object, "top1", score->top1);
        json_add_figure(object, "top_k", score->top_k);
        json_add_number(object, "k", score->k);
        json_add_figure(object, "validation_loss", score->loss);
        json_add_figure(object, "balanced_accuracy", score->balanced_accuracy);
        json_add_figure(object, "macro_f1", score->macro_f1);
    }
    json_add_interval(object, "interval", score->interval);
    json_add_number(object, "trained_on", score->trained_on);
    json_add_number(object, "images", score->images);
    cJSON *classes = json_add_array(object, "classes");
    for (int i = 0; i < score->class_count; i++)
        add_class(json_add_object(classes, NULL), score, i);
}

void print_headline(const TrainerScore *score) {
    char text[256];
    describe_score(score, text, sizeof text);
    int first = (int)strcspn(text, ",");
    printf("%.*s", first, text);
    if (isfinite(score->interval[0]))
        printf(" (95%% interval %.4f to %.4f)", score->interval[0], score->interval[1]);
    printf("%s, on %lld images", text + first, (long long)score->images);
    if (score->trained_on > 0)
        printf(", of which %lld were trained on", (long long)score->trained_on);
}

static void print_ratio(double value) {
    if (isnan(value))
        printf(" %11s", "-");
    else
        printf(" %11.4f", value);
}

// The name comes last, where its width cannot push the figures out of line.
void print_class_table(const TrainerScore *score) {
    if (score->detector)
        printf("%8s %11s %11s %11s %11s %11s  class\n", "boxes", "AP@0.5", "AP@0.5:0.95", "recall", "precision",
               "threshold");
    else
        printf("%8s %11s %11s  class\n", "images", "accuracy", "precision");
    for (int i = 0; i < score->class_count; i++) {
        const TrainerClassScore *row = &score->classes[i];
        const double ratios[] = {row->ap50, row->ap50_95, row->recall, row->precision};
        printf("%8lld", (long long)row->truths);
        for (int j = score->detector ? 0 : 2; j < COUNT_OF(ratios); j++)
            print_ratio(ratios[j]);
        if (score->detector)
            print_ratio(score->thresholds[i]);
        printf("  %s\n", printable(row->name));
    }
}

int next_likeliest(const TrainerPrediction *prediction, int after) {
    const float *probabilities = prediction->probabilities;
    int next = -1;
    for (int i = 0; i < prediction->class_count; i++) {
        bool later = after < 0 || probabilities[i] < probabilities[after] ||
                     (probabilities[i] == probabilities[after] && i > after);
        if (later && (next < 0 || probabilities[i] > probabilities[next]))
            next = i;
    }
    return MAX(next, 0);
}
