// Pascal VOC's XML files, one for each image.
#include "dataset/labels/labels.h"

#include <string.h>

#define OBJECT "/annotation/object"

typedef struct {
    Labels *labels;
    double size[2];
    // Of the open object.
    char name[2048];
    double corners[4], rotation;
    int line;
    bool difficult, in_rotation;
} VocReader;

static bool open_element(void *context, const char *place, const char **attributes, int line) {
    (void)attributes;
    VocReader *reader = context;
    if (strcmp(place, OBJECT) == 0)
        *reader =
            (VocReader){reader->labels, {reader->size[0], reader->size[1]}, "", {NAN, NAN, NAN, NAN}, .line = line};
    return strchr(place + 1, '/') || strcmp(place, "/annotation") == 0 ||
           fail("this starts with <%.40s>, and Pascal VOC starts with <annotation>; export the labels again",
                place + 1);
}

static bool close_object(VocReader *reader) {
    const double *corners = reader->corners;
    if (!reader->name[0] || isnan(corners[0] + corners[1] + corners[2] + corners[3]))
        return fail(
            "the <object> that ends here needs a <name>, and a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax>");
    Bounds bounds = NO_BOUNDS;
    add_point(&bounds, corners[0], corners[1]);
    add_point(&bounds, corners[2], corners[3]);
    Mark mark = mark_of(bounds, reader->difficult ? MARK_DIFFICULT : MARK_BOX, reader->line);
    rotate_mark(&mark, reader->rotation, false);
    return add_mark(reader->labels, reader->name, mark);
}

// The parts of an object, such as a person's hands, have names and boxes too, one level further down.
static bool close_element(void *context, const char *place, char *text) {
    static const char *const corners[] = {OBJECT "/bndbox/xmin", OBJECT "/bndbox/ymin", OBJECT "/bndbox/xmax",
                                          OBJECT "/bndbox/ymax"};
    VocReader *reader = context;
    for (int i = 0; i < COUNT_OF(corners); i++)
        if (strcmp(place, corners[i]) == 0)
            return parse_decimal(text, &reader->corners[i]) ||
                   fail("\"%.40s\" is not a number; give it in pixels", text);
    bool height = strcmp(place, "/annotation/size/height") == 0;
    if ((height || strcmp(place, "/annotation/size/width") == 0) && !parse_decimal(text, &reader->size[height]))
        reader->size[height] = 0; // The image itself is then measured.
    if (strcmp(place, OBJECT "/name") == 0 && !reader->name[0])
        snprintf(reader->name, sizeof reader->name, "%s", text);
    if (strcmp(place, OBJECT "/difficult") == 0)
        reader->difficult = is_listed("1 true", text, strlen(text));
    if (strcmp(place, OBJECT "/attributes/attribute/name") == 0) // as CVAT writes them
        reader->in_rotation = strcmp(text, "rotation") == 0;
    if (strcmp(place, OBJECT "/attributes/attribute/value") == 0 && reader->in_rotation)
        return parse_decimal(text, &reader->rotation) || fail("the rotation \"%.40s\" is not a number", text);
    return strcmp(place, OBJECT) != 0 || close_object(reader);
}

static bool claims_voc(const FileStart *start) {
    const char *name = strcasestr(start->text, "annotation");
    return name && name > start->text && strchr("<:", name[-1]) && strchr("> /\t\r\n", name[strlen("annotation")]);
}

static bool read_voc(Labels *labels, FILE *stream, const FileStart *start) {
    VocReader reader = {.labels = labels};
    labels->has_boxes = true;
    if (!add_record(labels, NULL, 1, 0, 0) || !read_xml(stream, start->path, open_element, close_element, &reader))
        return false;
    for (int axis = 0; axis < 2 && reader.size[0] >= 1 && reader.size[1] >= 1; axis++)
        labels->records[labels->record_count - 1].size[axis] = (float)reader.size[axis];
    return true;
}

const LabelFormat VOC_FORMAT = {"Pascal VOC", ".xml", claims_voc, read_voc, .is_sidecar = true};
