#include "data/boxes.h"

#include "base/memory.h"

#include <stdlib.h>

static const double ROUNDING = 1.5e-4; // what rounding to four places can put outside the image

static const struct {
    void (*say)(const char *format, ...);
    const char *text;
} REMARKS[REMARK_COUNT] = {
    [REMARK_DOUBLED] = {warn, "images that have two files of labels, of which you should remove one"},
    [REMARK_CLIPPED] = {warn, "boxes clipped because they reach outside their image"},
    [REMARK_DROPPED] = {warn, "boxes dropped because they have no area inside their image"},
    [REMARK_POLYGON] =
        {note, "polygons that became their bounding boxes (if these are key points, add kpt_shape to data.yaml)"},
    [REMARK_SIX_COLUMNS] = {warn,
                            "rows of six columns are ambiguous. They are read as \"class x y width height\", and the "
                            "last column is dropped. If the second column is a confidence, the boxes are wrong, so "
                            "remove that column. Such rows"},
    [REMARK_DIFFICULT] = {note, "boxes left out because they are marked as difficult"},
    [REMARK_CROWD] = {note, "boxes left out because they mark a crowd"},
    [REMARK_TINY] = {warn, "this format gives boxes in pixels, but some look like fractions of the image. Such boxes"},
};

bool labels_remark(Labels *labels, Remark remark, const char *file, int line) {
    Strings *place = &labels->first_places[remark];
    return labels->remarks[remark]++ > 0 ||
           (line ? strings_format(place, "%s:%d", file, line) : strings_add(place, file));
}

// Returns how much was cut off the ends.
static double clip_to_image(double *centre, double *size) {
    double low = *centre - *size / 2, high = *centre + *size / 2, excess = fmax(-low, high - 1);
    if (excess > 0) {
        *centre = (fmax(low, 0) + fmin(high, 1)) / 2;
        *size = fmin(high, 1) - fmax(low, 0);
    }
    return excess;
}

bool labels_add(Labels *labels, int label, double box[4], const char *file, int line) {
    double excess = fmax(clip_to_image(&box[0], &box[2]), clip_to_image(&box[1], &box[3]));
    Box clipped = {(float)box[0], (float)box[1], (float)box[2], (float)box[3]};
    if (!(clipped.w > 0 && clipped.h > 0))
        return labels_remark(labels, REMARK_DROPPED, file, line);
    if ((excess > ROUNDING && !labels_remark(labels, REMARK_CLIPPED, file, line)) ||
        !RESERVE(labels->truths, labels->capacity, labels->count + 1))
        return false;
    labels->truths[labels->count++] = (Truth){label, 1, clipped};
    return true;
}

bool labels_gather(Labels *total, const Labels *part) {
    for (Remark remark = 0; remark < REMARK_COUNT; remark++) {
        if (total->remarks[remark] == 0 && !strings_add_all(&total->first_places[remark], &part->first_places[remark]))
            return false;
        total->remarks[remark] += part->remarks[remark];
    }
    total->has_class_zero |= part->has_class_zero;
    total->has_class_past_end |= part->has_class_past_end;
    return strings_add_all(&total->names, &part->names) && strings_add_all(&total->faults, &part->faults);
}

void labels_report(const Labels *labels, const char *source, int images) {
    if (labels->remarks[REMARK_MISSING] > 0)
        warn("%s: %zu of %d images have no label file, and count as background; the first is %s", source,
             labels->remarks[REMARK_MISSING], images, strings_at(&labels->first_places[REMARK_MISSING], 0));
    for (Remark remark = REMARK_DOUBLED; remark < REMARK_COUNT; remark++)
        if (labels->remarks[remark] > 0)
            REMARKS[remark].say("%s: %s: %zu, the first at %s", source, REMARKS[remark].text, labels->remarks[remark],
                                strings_at(&labels->first_places[remark], 0));
}

void labels_free(Labels *labels) {
    free(labels->truths);
    strings_free(&labels->names);
    strings_free(&labels->faults);
    for (Remark remark = 0; remark < REMARK_COUNT; remark++)
        strings_free(&labels->first_places[remark]);
}
