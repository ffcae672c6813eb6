#include "data/label_files.h"

#include "base/memory.h"
#include "base/team.h"
#include "data/labels.h"
#include "data/names.h"
#include "data/voc.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGES_PER_TASK = 64, FORMAT_PROBES = 500 };

// Of a data set that has both, the first is read.
static const LabelFormat FORMATS[] = {{NULL, open_label_file, labels_read}, {"Pascal VOC", open_voc_file, voc_read}};

const LabelFormat *find_label_format(const Catalog *catalog) {
    for (const LabelFormat *format = FORMATS; !catalog->idx && format < FORMATS + COUNT_OF(FORMATS); format++)
        for (int i = 0; i < catalog->size; i += divide_up(catalog->size, FORMAT_PROBES)) {
            FILE *stream = format->open(catalog_path(catalog, i).text, &(Path){""});
            if (stream) {
                fclose(stream);
                return format;
            }
        }
    return NULL;
}

typedef struct {
    Catalog *catalog;
    const LabelFormat *format;
    Labels *parts; // one for each task
    atomic_size_t done;
} Reading;

static bool read_image_labels(const LabelFormat *format, const char *image, Labels *labels) {
    Path path;
    FILE *stream = format->open(image, &path);
    if (!stream)
        return errno == ENOENT ? labels_remark(labels, REMARK_MISSING, image, 0)
                               : strings_format(&labels->faults, "%s: cannot open: %s", path.text, strerror(errno));
    bool ok = format->read(labels, stream, path.text, image);
    fclose(stream);
    return ok;
}

// Leaves each image's count of boxes in truth_starts[image + 1].
static bool read_part(void *context, int task, int worker) {
    Reading *reading = context;
    Catalog *catalog = reading->catalog;
    Labels *part = &reading->parts[task];
    int first = task * IMAGES_PER_TASK, end = MIN(first + IMAGES_PER_TASK, catalog->size);
    for (int i = first; i < end; i++) {
        size_t before = part->count;
        part->aspect = ASPECT_UNCLEAR;
        if (!read_image_labels(reading->format, catalog_path(catalog, i).text, part))
            return false;
        catalog->truth_starts[i + 1] = part->count - before;
        catalog->aspects[i] = part->aspect;
    }
    size_t count = (size_t)(end - first), done = atomic_fetch_add(&reading->done, count) + count;
    if (worker == 0 && done < (size_t)catalog->size) // One worker reports, so the count never runs backwards.
        report_progress("reading labels", done, (size_t)catalog->size);
    return true;
}

static bool report(const Catalog *catalog, const Labels *total, Strings *faults) {
    const char *source = catalog->source.text;
    if (total->has_class_past_end && !total->has_class_zero &&
        !strings_format(
            faults, "%s: class 0 never occurs, so the labels seem to count from 1; subtract 1 from each class", source))
        return false;
    if (total->remarks[REMARK_MISSING] == (size_t)catalog->size)
        return strings_format(
            faults,
            "%s: none of its %d images has a label file; put a .txt or Pascal VOC .xml of the same name beside "
            "each image, such as %s, or in a labels/ folder with the same layout as images/",
            source, catalog->size, catalog_path(catalog, 0).text);
    labels_report(total, source, catalog->size);
    return strings_add_all(faults, &total->faults);
}

static bool number_by_names(Catalog *catalog, const Strings *names) {
    int *places = allocate((size_t)names->count, sizeof *places);
    bool ok = places && distinct_names(names, &catalog->label_names, places);
    for (int i = 0; ok && i < names->count; i++)
        catalog->truths[i].label = places[i];
    catalog->passing_bytes = 3 * (names->text_size + (size_t)names->count * sizeof(size_t));
    free(places);
    return ok;
}

static bool join_parts(Catalog *catalog, const Labels *parts, int count, Strings *faults) {
    for (int i = 0; i < catalog->size; i++)
        catalog->truth_starts[i + 1] += catalog->truth_starts[i];
    catalog->truths = allocate(catalog->truth_starts[catalog->size], sizeof(Truth));
    Labels total = {0};
    bool ok = catalog->truths != NULL;
    for (const Labels *part = parts; ok && part < parts + count; part++) {
        for (size_t i = 0; i < part->count; i++)
            catalog->truths[total.count++] = part->truths[i];
        ok = labels_gather(&total, part);
    }
    ok = ok && (total.names.count == 0 || number_by_names(catalog, &total.names)) && report(catalog, &total, faults);
    labels_free(&total);
    return ok;
}

bool label_from_files(Catalog *catalog, const Labels *model, Strings *faults) {
    int tasks = divide_up(catalog->size, IMAGES_PER_TASK);
    const LabelFormat *format = catalog->as_released ? NULL : find_label_format(catalog);
    Reading reading = {catalog, format ? format : FORMATS, allocate((size_t)tasks, sizeof(Labels)), 0};
    if (!reading.parts)
        return false;
    catalog->format = reading.format->name ? reading.format->name : catalog->format;
    for (int i = 0; i < tasks; i++)
        reading.parts[i] = *model;
    catalog->truth_starts = allocate((size_t)catalog->size + 1, sizeof(size_t));
    catalog->aspects = allocate((size_t)catalog->size, sizeof(Aspect));
    bool ok = catalog->truth_starts && catalog->aspects && team_try("read labels", tasks, read_part, &reading);
    report_progress("reading labels", (size_t)catalog->size, (size_t)catalog->size);
    ok = ok && join_parts(catalog, reading.parts, tasks, faults);
    for (int i = 0; i < tasks; i++)
        labels_free(&reading.parts[i]);
    free(reading.parts);
    return ok;
}
