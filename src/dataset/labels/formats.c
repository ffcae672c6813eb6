// The table of formats, and the reading of one file by the format that claims it.
#include "base/csv.h"
#include "dataset/description.h"
#include "dataset/labels/labels.h"
#include "image/read.h"

#include <errno.h>
#include <string.h>

// The first that claims a file reads it.
static const LabelFormat *const FORMATS[] = {&LIST_FORMAT,    &YOLO_FORMAT, &CVAT_FORMAT, &VOC_FORMAT,
                                             &LABELME_FORMAT, &COCO_FORMAT, &CSV_FORMAT};
static const char TEXT_EXTENSIONS[] = ".txt .xml .json .jsonl .ndjson .manifest .csv .tsv";
enum { START_BYTES = 1 << 16 };

// Labels in a format of which we know nothing still name several images, or the parts of a box.
static bool looks_like_labels(const char *text) {
    static const char *const words[] = {"bbox", "bndbox", "bounding", "xmin", "x_min", "\"points\"", "\"shapes\""};
    int signs = 0;
    for (const char *dot = text; signs < 2 && (dot = strchr(dot, '.')); dot++) {
        char name[8];
        snprintf(name, sizeof name, "a%.*s", (int)MIN(strcspn(dot, " \t\r\n\"',;<|"), 6), dot);
        signs += has_image_extension(name);
    }
    for (int i = 0; i < COUNT_OF(words); i++)
        signs += strcasestr(text, words[i]) ? 2 : 0;
    return signs >= 2;
}

// A competition's sample answers look just like labels, and so do trainer's own predictions.
static bool holds_answers(const FileStart *start) {
    static const char *const headings[] = {CSV_CLASS_COLUMNS, CSV_HISTORY_COLUMNS};
    bool is_own = false;
    for (int i = 0; i < COUNT_OF(headings); i++)
        is_own |= strncmp(start->text, headings[i], strlen(headings[i])) == 0;
    return is_own || strcasestr(path_name(start->path), "submission");
}

static bool read_stream(Labels *labels, FILE *stream, bool has_image, bool named, LabelsOfFile *result) {
    char text[START_BYTES + 1], *end = text;
    size_t size = fread(text, 1, START_BYTES, stream);
    if (ferror(stream) || fseek(stream, 0, SEEK_SET) != 0)
        return fail("%s: cannot read: %s", labels->path, strerror(errno));
    for (size_t i = 0; i < size; i++) // A format must claim its UTF-16 files, to say what is wrong with them.
        end += (*end = text[i]) != 0;
    *end = '\0';
    FileStart start = {labels->path, text + strspn(text, "\xEF\xBB\xBF\xFE\xFF"), size < START_BYTES, has_image};
    if ((result->is_debris = !named && has_extension(start.path, ".csv") && holds_answers(&start)))
        return true;
    for (int i = 0; !result->format && i < COUNT_OF(FORMATS); i++)
        if (has_extension(start.path, FORMATS[i]->extensions) &&
            (named ? !FORMATS[i]->is_sidecar : FORMATS[i]->claims(&start)))
            result->format = FORMATS[i];
    if (named && !result->format)
        result->format = &LIST_FORMAT;
    bool ok = !result->format || result->format->read(labels, stream, &start);
    result->looks_like_labels = labels->has_boxes || (result->format != &LIST_FORMAT && looks_like_labels(start.text));
    return ok;
}

bool read_label_file(Labels *labels, const char *path, bool has_image, bool named, LabelsOfFile *result) {
    *result = (LabelsOfFile){.first_record = (int)labels->record_count,
                             .first_fault = labels->faults.count,
                             .first_declared = labels->declared.count};
    labels->path = path;
    labels->has_boxes = false;
    labels->file_faults = 0;
    bool is_text = named || has_extension(path, TEXT_EXTENSIONS);
    errno = EINVAL; // for what is no ordinary file
    FILE *stream = is_text ? open_ordinary_file(path) : NULL;
    bool ok = stream ? read_stream(labels, stream, has_image, named, result)
                     : !is_text || fail("%s: cannot open: %s", path, strerror(errno));
    if (stream)
        fclose(stream);
    ok = ok || strings_add(&labels->faults, error_message());
    result->has_boxes = labels->has_boxes;
    result->end_record = (int)labels->record_count;
    result->end_fault = labels->faults.count;
    result->end_declared = labels->declared.count;
    return ok;
}
