#include "report/pictures.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/write.h"
#include "image/draw.h"
#include "image/read.h"
#include "image/write.h"
#include "loader/loader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { PREVIEW_IMAGES = 16, PREVIEW_LEAST_SIDE = 224, CAPTION_BYTES = 128 };

// In colour, and large enough for captions.
static bool enlarge(const Image *image, Image *large) {
    int scale = divide_up(PREVIEW_LEAST_SIDE, MAX(image->width, image->height));
    *large = (Image){image->width * scale, image->height * scale, 3, NULL};
    large->pixels = allocate(image_bytes(large), 1);
    for (int y = 0; large->pixels && y < large->height; y++)
        for (int x = 0; x < large->width; x++)
            for (int channel = 0; channel < 3; channel++)
                pixel_at(large, x, y)[channel] = pixel_at(image, x / scale, y / scale)[channel % image->channels];
    return large->pixels != NULL;
}

static void draw_truths(const Data *data, bool detector, Image *image, const Truth *truths, int count) {
    for (int i = 0; i < count; i++) {
        char caption[64];
        snprintf(caption, sizeof caption, "%.50s", strings_at(&data->names, truths[i].label));
        if (truths[i].weight < 1)
            append_text(caption, sizeof caption, " %.0f%%", 100 * truths[i].weight);
        if (detector)
            draw_box(image, truths[i].box, truths[i].label, caption);
        else
            draw_caption(image, i, truths[i].label, caption);
    }
}

bool write_preview(const Data *data, const LoaderOptions *options, const Network *network, const char *path) {
    Image sample = {network->input.w, network->input.h, network->input.c, NULL}, tiles[PREVIEW_IMAGES] = {0},
          grid = {0};
    sample.pixels = allocate(image_bytes(&sample), 1);
    Truth *truths = allocate((size_t)options->max_truths, sizeof *truths);
    Loader *loader = sample.pixels && truths ? loader_open(data->train, options) : NULL;
    bool ok = loader != NULL;
    for (int i = 0, count; ok && i < PREVIEW_IMAGES; i++) {
        TrainingBatch batch = {(uint64_t)i, 1, sample.width, sample.height, sample.pixels, truths, &count, 0};
        ok = load_training(loader, &batch) && enlarge(&sample, &tiles[i]);
        if (ok)
            draw_truths(data, network->detector, &tiles[i], truths, count);
    }
    ok = ok && image_grid(tiles, PREVIEW_IMAGES, &grid) && image_write(path, &grid, true);
    for (int i = 0; i < PREVIEW_IMAGES; i++)
        free(tiles[i].pixels);
    loader_close(loader);
    free(grid.pixels);
    free(truths);
    free(sample.pixels);
    return ok;
}

int likeliest(const TrainerPrediction *prediction) {
    int best = 0;
    for (int i = 1; i < prediction->class_count; i++)
        best = prediction->probabilities[i] > prediction->probabilities[best] ? i : best;
    return best;
}

// The font has only ASCII letters, so other names also get their class's number.
static void write_caption(char caption[CAPTION_BYTES], const TrainerPrediction *prediction, int label,
                          float confidence) {
    const char *name = prediction->names[label], *end = name;
    while (*end && isascii(*end))
        end++;
    caption[0] = '\0';
    if (*end)
        append_text(caption, CAPTION_BYTES, "#%d ", label);
    append_text(caption, CAPTION_BYTES, "%.100s %.0f%%", name, 100.0 * confidence);
}

void paint_prediction(Image *image, const TrainerPrediction *prediction) {
    char caption[CAPTION_BYTES];
    if (prediction->heat) {
        HeatMap heat = {MIN(prediction->heat_width, MOST_HEAT_SIDE),
                        .height = MIN(prediction->heat_height, MOST_HEAT_SIDE)};
        memcpy(&heat.box, prediction->heat_box, sizeof heat.box);
        memcpy(heat.cells, prediction->heat, sizeof(float) * (size_t)(heat.width * heat.height));
        draw_heat(image, &heat);
    }
    for (int i = prediction->detection_count - 1; i >= 0; i--) { // The most confident is drawn last, on top.
        const TrainerDetection *found = &prediction->detections[i];
        write_caption(caption, prediction, found->class_index, found->confidence);
        draw_box(image, (Box){found->x, found->y, found->w, found->h}, found->class_index, caption);
    }
    if (!prediction->detector) {
        int best = likeliest(prediction);
        write_caption(caption, prediction, best, prediction->probabilities[best]);
        draw_caption(image, 0, best, caption);
    }
}

bool write_prediction_picture(const TrainerPrediction *prediction, const char *path) {
    Image image;
    if (same_file(prediction->file, path))
        return fail("%s: the painted picture would replace the image itself; choose another name", path);
    if (!image_read(&(TrainerInput){prediction->file, prediction->bytes, prediction->size}, 3, &image))
        return false;
    paint_prediction(&image, prediction);
    bool ok = image_write(path, &image, true);
    free(image.pixels);
    return ok;
}

// Boxes are cut to the image, as labels must be.
static bool write_labels(FILE *stream, const void *context) {
    const TrainerPrediction *prediction = context;
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        double left = fmax(found->x - found->w / 2, 0), right = fmin(found->x + found->w / 2, 1);
        double top = fmax(found->y - found->h / 2, 0), bottom = fmin(found->y + found->h / 2, 1);
        if (right > left && bottom > top)
            fprintf(stream, "%d %.6f %.6f %.6f %.6f\n", found->class_index, (left + right) / 2, (top + bottom) / 2,
                    right - left, bottom - top);
    }
    return true;
}

bool write_prediction_labels(const TrainerPrediction *prediction, const char *path) {
    locale_t users = uselocale(plain_numbers());
    bool ok = write_file(path, write_labels, prediction);
    uselocale(users);
    return ok;
}
