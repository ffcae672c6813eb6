#include "new/survey.h"

#include "base/memory.h"
#include "data/classes.h"
#include "data/coco.h"
#include "data/label_files.h"
#include "data/names.h"
#include "data/store.h"

#include <stdlib.h>

enum { LABEL_PROBES = 2000, SIZE_PROBES = 15 };

static bool has_class_folders(const Catalog *catalog) {
    Strings classes = {0};
    bool has_several = !catalog->lines && classes_from_folders(catalog, &classes) && classes.count > 1;
    strings_free(&classes);
    return has_several;
}

// Data that cannot be listed counts as a classifier's. Opening it as such then gives the error.
bool has_boxes(const char *path) {
    Layout layout;
    DataSettings settings = {0};
    bool found = layout_find(path, &(DataRequest){.detector = true, .train = true}, &layout, &settings);
    free(settings.backup);
    bool coco = found && is_json_name(layout.train.text);
    Catalog *catalog = found && !coco ? catalog_open(layout.train.text, layout.home.text) : NULL;
    const LabelFormat *format = catalog ? find_label_format(catalog) : NULL;
    Labels labels = {MAX_CLASSES, .keypoints = layout.keypoints};
    for (int i = 0; format && i < catalog->size && !labels.count; i += divide_up(catalog->size, LABEL_PROBES)) {
        Path name, image = catalog_path(catalog, i);
        FILE *stream = format->open(image.text, &name);
        if (stream) {
            labels.count += !format->read(&labels, stream, name.text, image.text); // Opening the data then says why.
            fclose(stream);
        }
    }
    // Text beside the images of class folders is captions. Anywhere else it is labels, whose faults the user must hear.
    bool boxes = coco || labels.count > 0 || (catalog && labels.faults.count > 0 && !has_class_folders(catalog));
    labels_free(&labels);
    layout_free(&layout);
    catalog_close(catalog);
    return boxes;
}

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
        survey->image_boxes = (double)count / split->size;
    }
    free(sides);
    return ok;
}

bool survey_data(const char *path, bool detector, uint64_t seed, const char *weights, Survey *survey) {
    DataRequest request = {.detector = detector, .seed = seed, .train = true, .valid = true, .hold_out = true};
    Path record;
    request.record = weights && find_beside(weights, NULL, ".split", &record) ? record.text : NULL;
    *survey = (Survey){.data = data_open(path, &request), .detector = detector};
    if (!survey->data)
        return false;
    if (!detector && survey->data->classes < 2)
        return fail("%s: there is only one class, \"%s\". A classifier needs a folder of images for each of two or "
                    "more classes, and a detector needs a label file for each image",
                    path, strings_at(&survey->data->names, 0));
    survey->images = split_size(survey->data->train);
    return measure_images(survey) && (!detector || measure_boxes(survey, path));
}
