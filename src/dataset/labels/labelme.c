// LabelMe's JSON files, one for each image. They hold shapes, or flags that give the image a class.
#include "dataset/labels/labels.h"
#include "dataset/paths.h"

#include <stdlib.h>
#include <string.h>

static Bounds bounds_of(const cJSON *shape) {
    Bounds bounds = NO_BOUNDS;
    const cJSON *points = cJSON_GetObjectItem(shape, "points");
    double centre[2] = {NAN, NAN};
    EACH_JSON(point, points) {
        double x = json_figure(cJSON_GetArrayItem(point, 0)), y = json_figure(cJSON_GetArrayItem(point, 1));
        add_point(&bounds, x, y);
        if (point == points->child)
            centre[0] = x, centre[1] = y;
        double radius = hypot(x - centre[0], y - centre[1]);
        for (int sign = -1; sign <= 1 && strcmp(json_string(shape, "shape_type"), "circle") == 0; sign += 2)
            add_point(&bounds, centre[0] + sign * radius, centre[1] + sign * radius);
    }
    return bounds;
}

// `groups` has the mark of each group so far. Polygons of one label and one group_id are the parts of one object.
static bool add_shape(Labels *labels, const cJSON *shape, int line, Map *groups) {
    const char *type = json_string(shape, "shape_type"), *name = json_string(shape, "label");
    bool difficult = cJSON_IsTrue(cJSON_GetObjectItem(shape, "difficult")) || strcmp(name, "__ignore__") == 0 ||
                     cJSON_IsTrue(cJSON_GetObjectItem(cJSON_GetObjectItem(shape, "flags"), "difficult"));
    MarkKind kind = is_listed("point points line linestrip", type, strlen(type)) ? MARK_NO_AREA
                    : difficult                                                  ? MARK_DIFFICULT
                    : !type[0] || strcmp(type, "polygon") == 0                   ? MARK_POLYGON
                                                                                 : MARK_BOX;
    char plain[2048];
    snprintf(plain, sizeof plain, "%s", name);
    Bounds bounds = bounds_of(shape);
    double group = kind == MARK_POLYGON ? json_figure(cJSON_GetObjectItem(shape, "group_id")) : NAN;
    uint64_t key = hash_bytes(hash_text(0, trim(plain)), (const char *)&group, sizeof group);
    int earlier = isnan(group) ? -1 : map_get(groups, key);
    if (earlier < 0 || !isfinite(bounds.least[0] + bounds.least[1]))
        return add_mark(labels, name, mark_of(bounds, kind, line)) &&
               (isnan(group) || map_put(groups, key, (int)labels->mark_count - 1));
    double *box = labels->marks[earlier].box;
    for (int sign = -1; sign <= 1; sign += 2)
        add_point(&bounds, box[0] + sign * box[2] / 2, box[1] + sign * box[3] / 2);
    memcpy(box, mark_of(bounds, kind, line).box, sizeof labels->marks->box);
    return true;
}

static bool read_shapes(Labels *labels, JsonStream *stream) {
    Map groups = {0};
    bool ok = json_enter(stream, '[');
    for (size_t i = 0; ok && json_next(stream, i, NULL); i++) {
        int line = stream->line + 1;
        cJSON *shape = json_take_members(stream, "label points shape_type group_id flags difficult");
        ok = shape && (add_shape(labels, shape, line, &groups) || add_fault(labels, line));
        cJSON_Delete(shape);
    }
    map_free(&groups);
    return ok;
}

static bool read_member(Labels *labels, JsonStream *stream, const char *key) {
    if (strcmp(key, "shapes") == 0)
        return read_shapes(labels, stream);
    if (!is_listed("flags imagePath imageWidth imageHeight", key, strlen(key)))
        return json_skip(stream);
    Record *record = &labels->records[labels->record_count - 1];
    cJSON *value = json_take(stream);
    Path image;
    bool ok = value != NULL;
    if (ok && strcmp(key, "imagePath") == 0 && cJSON_IsString(value)) {
        record->image = labels->images.count;
        ok = read_written_path(value->valuestring, &image) && strings_add(&labels->images, image.text);
        record->image = ok ? record->image : -1;
    } else if (key[0] == 'i' && json_figure(value) >= 1) {
        record->size[strcmp(key, "imageHeight") == 0] = (float)json_figure(value);
    }
    EACH_JSON(flag, value) {
        if (ok && cJSON_IsTrue(flag) && flag->string)
            ok = add_mark(labels, flag->string, (Mark){.line = stream->line + 1, .kind = MARK_CLASS});
    }
    cJSON_Delete(value);
    return ok;
}

static bool claims_labelme(const FileStart *start) {
    return strstr(start->text, "\"imageData\"") ||
           (strstr(start->text, "\"shapes\"") && (strstr(start->text, "\"imagePath\"") || start->has_image));
}

static bool read_labelme(Labels *labels, FILE *file, const FileStart *start) {
    JsonStream stream = {.file = file};
    char key[64];
    bool ok = add_record(labels, NULL, 1, 0, 0) && json_begin(&stream);
    for (size_t i = 0; ok && json_next(&stream, i, key); i++)
        ok = read_member(labels, &stream, key);
    ok = ok && !stream.failed && json_end(&stream);
    free(stream.text);
    labels->has_boxes |= !ok;
    return ok || fail("%s:%d: %s", start->path, stream.line + 1, error_message());
}

const LabelFormat LABELME_FORMAT = {"LabelMe", ".json", claims_labelme, read_labelme, .is_sidecar = true};
