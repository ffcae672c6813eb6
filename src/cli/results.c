// Results that several commands print, as text and as JSON.
#include "cli/cli.h"

#include "base/files.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool json_lacked_memory;

static void *allocate_for_json(size_t bytes) {
    void *memory = malloc(bytes);
    json_lacked_memory |= !memory;
    return memory;
}

void json_start(void) {
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, free});
}

char *json_text(const cJSON *value, bool indented) {
    char *text = indented ? cJSON_Print(value) : cJSON_PrintUnformatted(value);
    if (text && !json_lacked_memory) {
        mend_utf8(text);
        return text;
    }
    free(text);
    error_set("out of memory while writing JSON");
    return NULL;
}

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

bool save_json(const char *path, const cJSON *value) {
    char *text = json_text(value, true);
    bool ok = text && write_file_bytes(path, text, strlen(text));
    free(text);
    return ok;
}

void add_figure(cJSON *object, const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.8g", value);
    cJSON *figure = isfinite(value) ? cJSON_CreateRaw(text) : cJSON_CreateNull();
    if (!(key ? cJSON_AddItemToObject(object, key, figure) : cJSON_AddItemToArray(object, figure)))
        cJSON_Delete(figure);
}

static cJSON *class_json(const TrainerClassScore *score, bool detector) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "name", score->name);
    cJSON_AddNumberToObject(object, detector ? "boxes" : "images", (double)score->truths);
    add_figure(object, detector ? "recall" : "accuracy", score->recall);
    add_figure(object, "precision", score->precision);
    if (detector) {
        add_figure(object, "ap50", score->ap50);
        add_figure(object, "ap50_95", score->ap50_95);
    }
    return object;
}

void add_score(cJSON *object, const TrainerScore *score) {
    if (score->detector) {
        add_figure(object, "map50", score->map50);
        add_figure(object, "map50_95", score->map50_95);
    } else {
        add_figure(object, "top1", score->top1);
        add_figure(object, "top_k", score->top_k);
        cJSON_AddNumberToObject(object, "k", score->k);
        add_figure(object, "validation_loss", score->loss);
    }
    cJSON_AddNumberToObject(object, "images", (double)score->images);
    cJSON *classes = cJSON_AddArrayToObject(object, "classes");
    for (int i = 0; i < score->class_count; i++)
        cJSON_AddItemToArray(classes, class_json(&score->classes[i], score->detector));
}

void describe_score(const TrainerScore *score, char *text, size_t capacity) {
    if (score->detector) {
        snprintf(text, capacity, "mAP@0.5 %.4f, mAP@0.5:0.95 %.4f", score->map50, score->map50_95);
        return;
    }
    snprintf(text, capacity, "top-1 %.4f", score->top1);
    if (score->k > 1 && (score->class_count ? score->k != score->class_count : score->top_k < 1))
        append_text(text, capacity, ", top-%d %.4f", score->k, score->top_k);
    append_text(text, capacity, ", loss %.4f", score->loss);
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
        printf("%8s %11s %11s %11s %11s  class\n", "boxes", "AP@0.5", "AP@0.5:0.95", "recall", "precision");
    else
        printf("%8s %11s %11s  class\n", "images", "accuracy", "precision");
    for (int i = 0; i < score->class_count; i++) {
        const TrainerClassScore *row = &score->classes[i];
        const double ratios[] = {row->ap50, row->ap50_95, row->recall, row->precision};
        printf("%8lld", (long long)row->truths);
        for (int j = score->detector ? 0 : 2; j < COUNT_OF(ratios); j++)
            print_ratio(ratios[j]);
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
