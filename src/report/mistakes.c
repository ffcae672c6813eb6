#include "report/mistakes.h"

#include "base/memory.h"
#include "image/write.h"
#include "loader/store.h"

#include <stdlib.h>
#include <string.h>

enum { CLASSIFIER_PICTURE_SIDE = 200, DETECTOR_PICTURE_SIDE = 480, MOST_DETECTOR_PICTURES = 24, PICTURE_QUALITY = 70 };

const char *const BOX_RESULT_NAMES[BOX_RESULTS] = {"found", "missed", "right", "false", "duplicate", "ignored"};

static bool is_worse(const Mistake *a, const Mistake *b) {
    return a->severity != b->severity ? a->severity > b->severity : a->image < b->image;
}

void mistakes_offer(void *context, const Mistake *mistake) {
    Mistakes *mistakes = context;
    int place = mistakes->count;
    while (place > 0 && is_worse(mistake, &mistakes->items[place - 1]))
        place--;
    if (!(mistake->severity > 0) || place == MOST_MISTAKES)
        return;
    mistakes->count = MIN(mistakes->count + 1, MOST_MISTAKES);
    Mistake *item = &mistakes->items[place];
    memmove(item + 1, item, (size_t)(mistakes->count - 1 - place) * sizeof *item);
    *item = *mistake;
}

static char *base64_of(const uint8_t *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    char *text = allocate((size + 2) / 3 * 4 + 1, 1), *end = text;
    for (size_t i = 0; text && i < size; i += 3) {
        size_t taken = MIN(size - i, 3);
        uint32_t bits = read_unsigned(bytes + i, (int)taken, true) << 8 * (3 - taken);
        for (size_t digit = 0; digit < 4; digit++)
            *end++ = digits[digit <= taken ? bits >> (18 - 6 * digit) & 63 : 64];
    }
    return text;
}

// Returns the bytes that it added.
static size_t add_jpeg(cJSON *object, const char *key, const Image *image) {
    size_t size;
    uint8_t *jpeg = image_as_jpeg(image, PICTURE_QUALITY, &size);
    char *text = jpeg ? base64_of(jpeg, size) : NULL;
    size_t added = text ? strlen(text) : 0;
    if (text)
        json_add_string(object, key, text);
    free(text);
    free(jpeg);
    return added;
}

// A picture that can no longer be read is left out.
static size_t add_picture(cJSON *object, const Split *split, Worker *worker, const Mistake *mistake, int side) {
    DecodeTarget target = {3, side, side, .antialias = true, .fit = FIT_LETTERBOX};
    Image image;
    size_t added =
        read_split_image(split, worker, mistake->image, &target, &image) ? add_jpeg(object, "jpeg", &image) : 0;
    if (added) {
        json_add_number(object, "width", image.width);
        json_add_number(object, "height", image.height);
    }
    if (added && mistake->heat.width > 0) {
        draw_heat(&image, &mistake->heat);
        added += add_jpeg(object, "heat", &image);
    }
    decoder_release(&worker->decoder);
    return added;
}

static void add_boxes(cJSON *object, const Mistake *mistake) {
    cJSON *counts = json_add_object(object, "counts"), *boxes = json_add_array(object, "boxes");
    for (int i = 0; i < BOX_RESULTS; i++)
        json_add_number(counts, BOX_RESULT_NAMES[i], mistake->counts[i]);
    for (const JudgedBox *one = mistake->boxes; one < mistake->boxes + mistake->box_count; one++) {
        const double values[] = {one->label, one->confidence, one->box.x, one->box.y, one->box.w, one->box.h};
        cJSON *row = json_add_array(boxes, NULL);
        json_add_string(row, NULL, BOX_RESULT_NAMES[one->result]);
        for (int i = 0; i < COUNT_OF(values); i++)
            json_add_number(row, NULL, round(1000 * values[i]) / 1000);
    }
}

void mistakes_show(cJSON *list, const Mistakes *mistakes, const Split *split) {
    bool detector = split->index->detector;
    int count = detector ? MIN(mistakes->count, MOST_DETECTOR_PICTURES) : mistakes->count;
    Worker worker = {0};
    size_t bytes = 0;
    for (const Mistake *one = mistakes->items; one < mistakes->items + count && bytes < MOST_PICTURE_BYTES; one++) {
        cJSON *object = json_add_object(list, NULL);
        json_add_string(object, "file", split_path(split, one->image).text);
        json_add_number(object, "severity", one->severity);
        bytes += add_picture(object, split, &worker, one, detector ? DETECTOR_PICTURE_SIDE : CLASSIFIER_PICTURE_SIDE);
        if (detector) {
            add_boxes(object, one);
            continue;
        }
        json_add_number(object, "label", one->label);
        json_add_number(object, "predicted", one->worst.label);
        json_add_number(object, "confidence", one->worst.confidence);
    }
    decoder_free(&worker.decoder);
}
