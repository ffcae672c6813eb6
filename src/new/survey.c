#include "new/survey.h"

#include "base/memory.h"
#include "loader/loader.h"
#include "loader/range.h"
#include "loader/store.h"
#include "run/beside.h"

#include <stdlib.h>

enum { SIZE_PROBES = 15 };

static int compare_floats(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static double quantile(float *values, size_t count, double share) {
    qsort(values, count, sizeof *values, compare_floats);
    return values[(size_t)(share * (double)count)];
}

static bool measure_images(Survey *survey) {
    const Split *split = survey->data->train;
    float sides[SIZE_PROBES], aspects[SIZE_PROBES];
    size_t count = 0;
    Worker worker = {0};
    for (int i = 0; i < split->size; i += divide_up(split->size, SIZE_PROBES)) {
        Image image;
        if (!read_split_image(split, &worker, i, &(DecodeTarget){.channels = 1}, &image))
            continue;
        sides[count] = (float)MIN(image.width, image.height);
        aspects[count++] = (float)image.width / (float)image.height;
    }
    decoder_free(&worker.decoder);
    if (count == 0)
        return fail("%s\nNone of the images that were tried can be read.", error_message());
    survey->short_side = quantile(sides, count, 0.5);
    survey->aspect = quantile(aspects, count, 0.5);
    return true;
}

static bool measure_boxes(Survey *survey, const char *path) {
    const Split *split = survey->data->train;
    float *sides = NULL;
    size_t count = 0, capacity = 0;
    bool ok = true;
    for (int image = 0, truth_count; ok && image < split->size; image++) {
        const Truth *truths = split_truths(split, image, &truth_count);
        ok = RESERVE(sides, capacity, count + (size_t)truth_count);
        for (int i = 0; ok && i < truth_count; i++)
            sides[count++] = sqrtf(truths[i].box.w * truths[i].box.h);
    }
    if (ok && count == 0)
        ok = fail("%s: the training images have no boxes; add a row to their label files for each object", path);
    if (ok) {
        survey->small_box = quantile(sides, count, 0.1);
        survey->tiny_box = quantile(sides, count, 0.03);
        survey->large_box = quantile(sides, count, 0.95);
        survey->image_boxes = (double)count / split->size;
    }
    free(sides);
    return ok;
}

// Images keep the sides that an earlier project, or the run that made the weights, gave them.
static bool split_data(Data *data, uint64_t seed, const char *weights, bool *is_known) {
    const char *project = data->source.settings.record.text;
    SplitRecord known = {0}, trained = {0};
    bool ok = (!project[0] || merge_project(&known, project, false));
    for (size_t i = 0; i < known.pictures.count; i++) // That project had its own starting weights.
        known.pictures.items[i].is_inherited = false;
    if (ok && weights)
        ok = recall_weights_split(weights, data, &trained);
    *is_known = trained.pictures.count > 0;
    ok = ok && record_merge(&known, &trained, RECORD_OF_WEIGHTS);
    ok = ok && data_choose_sides(data, (SplitRules){&known, seed, .stop = NULL}) && data_take_sides(data);
    pictures_free(&known.pictures);
    pictures_free(&trained.pictures);
    return ok;
}

static bool choose_range(Index *index) {
    PixelRange range;
    bool is_flat;
    if (!measure_range(index, &range, &is_flat))
        return false;
    if (is_flat || index->range.high <= index->range.low)
        index->range = range;
    return true;
}

static bool find_rare_classes(Survey *survey) {
    const Split *split = survey->data->train;
    int *copies = copies_for_balance(split), count;
    bool ok = copies != NULL;
    for (int i = 0; ok && i < split->size; i++)
        survey->has_rare_classes |= copies[split_truths(split, i, &count)->label] > 1;
    free(copies);
    return ok;
}

bool survey_data(const char *path, DataTask task, PixelRange range, uint64_t seed, const char *weights,
                 Survey *survey) {
    DataRequest request = {task, .train = true, .valid = true, .hold_out = true, .range = range};
    *survey = (Survey){.data = data_index(path, &request, NULL)};
    if (!survey->data || !choose_range(&survey->data->index) ||
        !split_data(survey->data, seed, weights, &survey->knows_weights))
        return false;
    bool detector = survey->detector = survey->data->index.detector;
    if (!detector && survey->data->classes < 2)
        return fail("%s: there is only one class, \"%s\". A classifier needs a folder of images for each of two or "
                    "more classes, and a detector needs a label file for each image",
                    path, strings_at(&survey->data->names, 0));
    survey->images = split_size(survey->data->train);
    return measure_images(survey) && (detector ? measure_boxes(survey, path) : find_rare_classes(survey));
}
