// What the readers share: they add records and marks.
#include "base/memory.h"
#include "dataset/labels/labels.h"
#include "dataset/paths.h"

#include <stdlib.h>
#include <string.h>

void labels_free(Labels *labels) {
    free(labels->records);
    free(labels->marks);
    strings_free(&labels->images);
    strings_free(&labels->faults);
    strings_free(&labels->declared);
    name_set_free(&labels->names);
}

bool add_record(Labels *labels, const char *image, int line, double width, double height) {
    Path path;
    if (!RESERVE(labels->records, labels->record_capacity, labels->record_count + 1) ||
        (image && !(read_written_path(image, &path) && strings_add(&labels->images, path.text))))
        return false;
    bool sized = width >= 1 && height >= 1;
    labels->records[labels->record_count++] = (Record){.first_mark = labels->mark_count,
                                                       .line = line,
                                                       .image = image ? labels->images.count - 1 : -1,
                                                       .size = {sized ? (float)width : 0, sized ? (float)height : 0},
                                                       .side = SIDE_NONE};
    return true;
}

static bool name_mark(Labels *labels, const char *name, Mark *mark) {
    char plain[2048];
    snprintf(plain, sizeof plain, "%s", name);
    name = trim(plain);
    if (!name[0])
        return fail("a label has no class; give it a name");
    if (find_name(&labels->names, name, strlen(name)) < 0 && fix_utf8(plain))
        return fail("the class \"%s\" is not in UTF-8; save the file as UTF-8", name);
    return (mark->label = name_place(&labels->names, name)) >= 0;
}

bool add_mark(Labels *labels, const char *name, Mark mark) {
    Record *record = &labels->records[labels->record_count - 1];
    if (record->marks == MAX_IMAGE_BOXES)
        return fail("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
    if (labels->mark_count == MAX_BOXES)
        return fail("there are more than the limit of %d boxes", MAX_BOXES);
    if (mark.kind < MARK_NO_AREA && !isfinite(mark.box[0] + mark.box[1] + mark.box[2] + mark.box[3]))
        return fail("the box lacks a number, or has something else in its place; give its corners in pixels");
    if ((name && !name_mark(labels, name, &mark)) ||
        !RESERVE(labels->marks, labels->mark_capacity, labels->mark_count + 1))
        return false;
    labels->has_boxes |= mark.kind != MARK_CLASS;
    labels->marks[labels->mark_count++] = mark;
    record->marks++;
    return true;
}

bool add_fault(Labels *labels, int line) {
    if (++labels->file_faults == MAX_FILE_FAULTS)
        return fail("%s (after %d faults, the rest of the file was not read)", error_message(), MAX_FILE_FAULTS);
    return strings_format(&labels->faults, "%s:%d: %s", labels->path, line, error_message());
}

// NaN sticks, so that add_mark() sees it.
void add_point(Bounds *bounds, double x, double y) {
    for (int axis = 0; axis < 2; axis++) {
        double value = axis ? y : x;
        bounds->least[axis] = value < bounds->least[axis] || isnan(value) ? value : bounds->least[axis];
        bounds->most[axis] = fmax(bounds->most[axis], value);
    }
}

Mark mark_of(Bounds bounds, MarkKind kind, int line) {
    const double *least = bounds.least, *most = bounds.most;
    return (Mark){{(least[0] + most[0]) / 2, (least[1] + most[1]) / 2, most[0] - least[0], most[1] - least[1]},
                  .line = line,
                  .kind = kind};
}

void rotate_mark(Mark *mark, double degrees, bool is_ellipse) {
    double along = fabs(cos(degrees * M_PI / 180)), across = fabs(sin(degrees * M_PI / 180));
    double width = mark->box[2], height = mark->box[3];
    if (!isfinite(degrees))
        return;
    mark->box[2] = is_ellipse ? hypot(width * along, height * across) : width * along + height * across;
    mark->box[3] = is_ellipse ? hypot(width * across, height * along) : width * across + height * along;
}

double json_figure(const cJSON *value) {
    double number = NAN;
    if (cJSON_IsNumber(value))
        return value->valuedouble;
    return cJSON_IsString(value) && parse_number(value->valuestring, &number) ? number : NAN;
}
