// "CVAT for images": one XML file with the shapes or the tags of many images.
#include "dataset/labels/labels.h"
#include "dataset/words.h"

#include <stdlib.h>
#include <string.h>

#define IMAGE "/annotations/image"

static const char *text_of(const char **attributes, const char *name) {
    while (*attributes && strcmp(*attributes, name) != 0)
        attributes += 2;
    return *attributes ? attributes[1] : "";
}

static double number_of(const char **attributes, const char *name) {
    char text[64];
    double value;
    snprintf(text, sizeof text, "%s", text_of(attributes, name));
    return parse_decimal(trim(text), &value) ? value : NAN;
}

// Such as "1.5,2;3,4".
static void add_points(Bounds *bounds, const char *text) {
    for (char *end; *text; text = end + (*end == ';')) {
        double x = strtod_l(text, &end, plain_numbers()), y = NAN;
        if (end > text && *end == ',')
            y = strtod_l(end + 1, &end, plain_numbers());
        add_point(bounds, x, y);
        if (isnan(y))
            return;
    }
}

static bool add_shape(Labels *labels, const char *shape, const char **attributes, int line) {
    Bounds bounds = NO_BOUNDS;
    MarkKind kind = MARK_BOX;
    if (strcmp(shape, "box") == 0) {
        add_point(&bounds, number_of(attributes, "xtl"), number_of(attributes, "ytl"));
        add_point(&bounds, number_of(attributes, "xbr"), number_of(attributes, "ybr"));
    } else if (strcmp(shape, "ellipse") == 0) {
        for (int sign = -1; sign <= 1; sign += 2)
            add_point(&bounds, number_of(attributes, "cx") + sign * number_of(attributes, "rx"),
                      number_of(attributes, "cy") + sign * number_of(attributes, "ry"));
    } else if (strcmp(shape, "mask") == 0) {
        for (int far = 0; far <= 1; far++)
            add_point(&bounds, number_of(attributes, "left") + far * number_of(attributes, "width"),
                      number_of(attributes, "top") + far * number_of(attributes, "height"));
    } else if (strcmp(shape, "polygon") == 0) {
        add_points(&bounds, text_of(attributes, "points"));
        kind = MARK_POLYGON;
    } else {
        kind = strcmp(shape, "tag") == 0 ? MARK_CLASS : MARK_NO_AREA;
    }
    Mark mark = mark_of(bounds, kind, line);
    const char *rotation = text_of(attributes, "rotation");
    if (rotation[0] && isnan(number_of(attributes, "rotation")))
        return fail("the rotation \"%.40s\" is not a number", rotation);
    rotate_mark(&mark, number_of(attributes, "rotation"), strcmp(shape, "ellipse") == 0);
    return add_mark(labels, text_of(attributes, "label"), mark);
}

static bool open_element(void *context, const char *place, const char **attributes, int line) {
    Labels *labels = context;
    if (strcmp(place, "/annotations/track") == 0)
        return fail("this is CVAT's format for video; export the task as \"CVAT for images\", with its images");
    if (strncmp(place, IMAGE "/", strlen(IMAGE "/")) == 0 && !strchr(place + strlen(IMAGE "/"), '/'))
        return add_shape(labels, place + strlen(IMAGE "/"), attributes, line) || add_fault(labels, line);
    if (strcmp(place, IMAGE) != 0)
        return true;
    const char *name = text_of(attributes, "name"), *subset = text_of(attributes, "subset");
    if (!name[0])
        return fail("an <image> has no name; export the file again");
    if (!add_record(labels, name, line, number_of(attributes, "width"), number_of(attributes, "height")))
        return false;
    labels->records[labels->record_count - 1].side = words_of(subset, strlen(subset), 0).side;
    return true;
}

static bool claims_cvat(const FileStart *start) {
    return strstr(start->text, "<annotations") &&
           (strstr(start->text, "<image") || strstr(start->text, "<track") || strstr(start->text, "<meta"));
}

static bool read_cvat(Labels *labels, FILE *stream, const FileStart *start) {
    return read_xml(stream, start->path, open_element, NULL, labels);
}

const LabelFormat CVAT_FORMAT = {"CVAT", ".xml", claims_cvat, read_cvat, .is_sidecar = false};
