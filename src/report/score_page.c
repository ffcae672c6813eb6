#include "report/score_page.h"

#include "report/page.h"

#include <math.h>

// Each part is held as JSON, and as text that doubles while it grows.
size_t report_bytes(int classes, const Data *data) {
    enum { HISTORY_BYTES = 2 << 20, CLASS_BYTES = 1500, CELL_BYTES = 200, PICTURE_COPIES = 4 };
    if (!data || !data->valid)
        return data ? HISTORY_BYTES : 0;
    size_t images = (size_t)split_size(data->valid), cells = MIN((size_t)MIN(classes, 256) * (size_t)classes, images);
    return HISTORY_BYTES + (size_t)classes * CLASS_BYTES + PICTURE_COPIES * data->names.text_size + cells * CELL_BYTES +
           PICTURE_COPIES * MIN((size_t)MOST_PICTURE_BYTES, images * (MOST_PICTURE_BYTES / 8));
}

// Cells and their counts, in pairs, since most of a large matrix is empty.
static void add_confusion(cJSON *list, const TrainerScore *score) {
    for (int cell = 0; cell < score->class_count * score->class_count; cell++)
        if (score->confusion[cell] > 0) {
            json_add_number(list, NULL, cell);
            json_add_number(list, NULL, score->confusion[cell]);
        }
}

// Each is a string with two hexadecimal digits for a point, which keeps a thousand classes small.
static void add_curves(cJSON *list, const TrainerScore *score) {
    const float *precision = score->curves;
    for (int i = 0; i < score->class_count; i++) {
        char text[2 * TRAINER_CURVE_POINTS + 1];
        for (char *end = text; end < text + sizeof text - 1; end += 2)
            snprintf(end, 3, "%02x", (uint8_t)lrintf(255 * *precision++));
        json_add_string(list, NULL, text);
    }
}

cJSON *add_score_figures(cJSON *figures, const TrainerScore *score) {
    cJSON *object = json_add_object(figures, "score"), *classes = json_add_array(object, "classes");
    json_add_number(object, "images", score->images);
    json_add_number(object, "headline", score->detector ? score->map50 : score->top1);
    json_add_number(object, "second", score->detector ? score->map50_95 : score->loss);
    json_add_interval(object, "interval", score->interval);
    json_add_number(object, "balanced_accuracy", score->balanced_accuracy);
    json_add_number(object, "macro_f1", score->macro_f1);
    json_add_number(object, "trained_on", score->trained_on);
    if (score->thresholds)
        json_add(object, "thresholds", cJSON_CreateFloatArray(score->thresholds, score->class_count));
    json_add_number(object, "best_thresh", score->best_thresh);
    json_add_number(object, "best_f1", score->best_f1);
    for (const TrainerClassScore *one = score->classes; one < score->classes + score->class_count; one++) {
        const double cells[] = {(double)one->truths, one->recall, one->precision, one->ap50, one->ap50_95};
        cJSON *row = json_add_array(classes, NULL);
        json_add_string(row, NULL, one->name);
        for (int i = 0; i < COUNT_OF(cells) - (score->detector ? 0 : 2); i++)
            json_add_number(row, NULL, cells[i]);
    }
    if (score->confusion)
        add_confusion(json_add_array(object, "confusion"), score);
    if (score->curves)
        add_curves(json_add_array(object, "curves"), score);
    return object;
}

bool write_score_page(const char *path, const ScoreView *view, const char *weights, const char *data) {
    cJSON *figures = cJSON_CreateObject();
    json_add_string(figures, "page", "eval");
    json_add_string(figures, "kind", view->score->detector ? "detector" : "classifier");
    json_add_string(figures, "name", path_stem(weights).text);
    json_add_string(figures, "weights", weights);
    json_add_string(figures, "data", data);
    cJSON *score = add_score_figures(figures, view->score);
    mistakes_show(json_add_array(score, "mistakes"), view->mistakes, view->split);
    bool ok = page_write(path, figures);
    cJSON_Delete(figures);
    return ok;
}
