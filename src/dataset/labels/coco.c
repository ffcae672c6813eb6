// COCO's JSON: the images, the classes and the boxes of many images, in one file and in any order.
#include "base/memory.h"
#include "dataset/labels/labels.h"
#include "dataset/words.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const double MOST_FILE_BYTES = 64.0 * (1 << 30);

// An image, a category or an annotation.
typedef struct {
    uint64_t id, category; // An annotation has its image's id.
    float values[5];       // an image's width and height; a box's left, top, width, height and rotation
    int line;
    int next; // the next annotation of the image, or -1
    bool is_crowd;
} Item;

typedef struct {
    Item *items;
    size_t count, capacity;
    Strings names;
    Map places; // by id
} Items;

typedef struct {
    JsonStream stream;
    Labels *labels;
    Items images, categories, annotations;
    double *numbers; // the categories' ids, which order them
    size_t number_capacity;
    Strings parents; // of the categories
} CocoReader;

// 7, 7.0 and "7" are one id. 0 stands for none.
static uint64_t id_of(const cJSON *item, const char *key) {
    double number = json_figure(cJSON_GetObjectItem(item, key));
    const char *text = json_string(item, key);
    return fabs(number) < 1e15 ? hash_bytes(0, (const char *)&number, sizeof number) : text[0] ? hash_text(1, text) : 0;
}

static bool add_item(Items *items, Item item) {
    if (items->count == MAX_BOXES)
        return fail("there are more than the limit of %d boxes or images", MAX_BOXES);
    if (!RESERVE(items->items, items->capacity, items->count + 1))
        return false;
    items->items[items->count++] = item;
    return true;
}

static bool add_named(Items *items, const cJSON *object, const char *name, int line, const char *what) {
    Item item = {id_of(object, "id"), .line = line, .next = -1};
    item.values[0] = (float)json_figure(cJSON_GetObjectItem(object, "width"));
    item.values[1] = (float)json_figure(cJSON_GetObjectItem(object, "height"));
    if (!item.id || !name[0])
        return fail("one of the %s has no \"id\", or no name; export the file again", what);
    if (map_get(&items->places, item.id) >= 0)
        return fail("two %s have the id %.17g; give each its own", what,
                    json_figure(cJSON_GetObjectItem(object, "id")));
    return map_put(&items->places, item.id, (int)items->count) && add_item(items, item) &&
           strings_add(&items->names, name);
}

static bool add_image(CocoReader *reader, const cJSON *item, int line) {
    return add_named(&reader->images, item, json_string(item, "file_name"), line, "images");
}

static bool add_category(CocoReader *reader, const cJSON *item, int line) {
    const cJSON *name = cJSON_GetObjectItem(item, "name"), *id = cJSON_GetObjectItem(item, "id");
    char number[32], *text = cJSON_GetStringValue(name);
    snprintf(number, sizeof number, "%.15g", json_figure(name ? name : id));
    if (!RESERVE(reader->numbers, reader->number_capacity, reader->categories.count + 1))
        return false;
    reader->numbers[reader->categories.count] = isnan(json_figure(id)) ? INFINITY : json_figure(id);
    return add_named(&reader->categories, item, text ? trim(text) : number, line, "categories") &&
           strings_add(&reader->parents, json_string(item, "supercategory"));
}

static bool add_annotation(CocoReader *reader, const cJSON *item, int line) {
    const cJSON *box = cJSON_GetObjectItem(item, "bbox"), *crowd = cJSON_GetObjectItem(item, "iscrowd");
    Item annotation = {id_of(item, "image_id"), id_of(item, "category_id"), .line = line,
                       .is_crowd = cJSON_IsTrue(crowd) || json_figure(crowd) > 0};
    bool valid = cJSON_IsArray(box) && cJSON_GetArraySize(box) == 4;
    for (int i = 0; valid && i < 4; i++) {
        annotation.values[i] = (float)json_figure(cJSON_GetArrayItem(box, i));
        valid = isfinite(annotation.values[i]) && (i < 2 || annotation.values[i] >= 0);
    }
    // CVAT gives a rotated box as it would be without its rotation.
    annotation.values[4] = (float)json_figure(cJSON_GetObjectItem(cJSON_GetObjectItem(item, "attributes"), "rotation"));
    if (valid)
        return add_item(&reader->annotations, annotation);
    error_set("an annotation needs a \"bbox\" of [left, top, width, height], with no negative size");
    return annotation.is_crowd || add_fault(reader->labels, line);
}

static const struct {
    const char *name, *keys;
    bool (*add)(CocoReader *reader, const cJSON *item, int line);
} LISTS[] = {{"images", "id file_name width height", add_image},
             {"categories", "id name supercategory", add_category},
             {"annotations", "image_id category_id bbox iscrowd attributes", add_annotation}};

static bool read_lists(CocoReader *reader) {
    JsonStream *stream = &reader->stream;
    struct stat status;
    if (fstat(fileno(stream->file), &status) == 0 && (double)status.st_size > MOST_FILE_BYTES)
        return fail("the file is larger than the limit of %s", format_bytes(MOST_FILE_BYTES).text);
    char key[64];
    bool ok = json_begin(stream), annotated = false;
    for (size_t i = 0; ok && json_next(stream, i, key); i++) {
        int list = 0;
        while (list < COUNT_OF(LISTS) && strcmp(key, LISTS[list].name) != 0)
            list++;
        annotated |= strcmp(key, "annotations") == 0;
        ok = list < COUNT_OF(LISTS) ? json_enter(stream, '[') : json_skip(stream);
        for (size_t j = 0; ok && list < COUNT_OF(LISTS) && json_next(stream, j, NULL); j++) {
            int line = stream->line + 1;
            cJSON *item = json_take_members(stream, LISTS[list].keys);
            ok = item && LISTS[list].add(reader, item, line);
            cJSON_Delete(item);
        }
    }
    return ok && !stream->failed && json_end(stream) &&
           ((annotated && reader->images.count > 0 && reader->categories.count > 0) ||
            fail("a COCO file of boxes has \"images\", \"categories\" and \"annotations\", and this lacks one"));
}

static int by_number(const void *left, const void *right, void *numbers) {
    int a = *(const int *)left, b = *(const int *)right;
    double first = ((const double *)numbers)[a], second = ((const double *)numbers)[b];
    return first != second ? (first > second) - (first < second) : a - b;
}

// Roboflow adds a category with no boxes, as the parent of the others.
static bool declare_categories(CocoReader *reader) {
    const Items *categories = &reader->categories;
    int *order = sorted_places(&categories->names);
    if (!order)
        return false;
    qsort_r(order, categories->count, sizeof *order, by_number, reader->numbers);
    bool is_parent = categories->count > 1 && strcmp(strings_at(&reader->parents, order[0]), "none") == 0 &&
                     strcmp(strings_at(&reader->parents, order[1]), strings_at(&categories->names, order[0])) == 0;
    for (size_t i = 0; is_parent && i < reader->annotations.count; i++)
        is_parent = reader->annotations.items[i].category != categories->items[order[0]].id;
    bool ok = true;
    for (size_t i = is_parent; ok && i < categories->count; i++)
        ok = add_class_name(&reader->labels->declared, strings_at(&categories->names, order[i]));
    free(order);
    return ok;
}

static bool chain_annotations(CocoReader *reader) {
    for (int i = (int)reader->annotations.count - 1; i >= 0; i--) {
        Item *annotation = &reader->annotations.items[i];
        int image = map_get(&reader->images.places, annotation->id);
        if (image >= 0 && map_get(&reader->categories.places, annotation->category) >= 0) {
            annotation->next = reader->images.items[image].next;
            reader->images.items[image].next = i;
            continue;
        }
        error_set("an annotation has %s; add it there",
                  image >= 0 ? "a category_id that \"categories\" lacks" : "an image_id that \"images\" lacks");
        if (!add_fault(reader->labels, annotation->line))
            return false;
    }
    return true;
}

static bool add_image_record(CocoReader *reader, int index) {
    const Item *image = &reader->images.items[index], *annotations = reader->annotations.items;
    reader->stream.line = image->line - 1;
    bool ok = add_record(reader->labels, strings_at(&reader->images.names, index), image->line, image->values[0],
                         image->values[1]);
    for (int i = image->next; ok && i >= 0; i = annotations[i].next) {
        const float *box = annotations[i].values;
        Mark mark = {{box[0] + 0.5 * box[2], box[1] + 0.5 * box[3], box[2], box[3]},
                     .line = annotations[i].line,
                     .kind = annotations[i].is_crowd ? MARK_CROWD : MARK_BOX};
        rotate_mark(&mark, box[4], false);
        int category = map_get(&reader->categories.places, annotations[i].category);
        ok = add_mark(reader->labels, strings_at(&reader->categories.names, category), mark);
    }
    return ok;
}

// The official set also has files without boxes, and files of keypoints that repeat some of the boxes.
static bool is_side_file(const char *path) {
    const char *name = path_name(path), *rest = strstr(name, "keypoints");
    Path boxes;
    return strstr(name, "captions") || strstr(name, "image_info") || strstr(name, "panoptic") ||
           strstr(name, "stuff_") ||
           (rest && path_format(&boxes, "%s/instances%s", path_folder(path).text, rest + strlen("keypoints")) &&
            path_exists(boxes.text));
}

static bool claims_coco(const FileStart *start) {
    const char *text = start->text + strspn(start->text, " \t\r\n"), *name = path_name(start->path);
    if (!text[0]) // An export that failed.
        return !start->has_image && words_of(name, (size_t)(path_extension(name) - name), 0).of_labels;
    return text[0] == '{' && !is_side_file(start->path) &&
           (strstr(text, "\"images\"") || strstr(text, "\"annotations\"") || !start->is_whole) &&
           (strstr(text, "\"file_name\"") || strstr(text, "\"image_id\"") || strstr(text, "\"categories\""));
}

static bool read_coco(Labels *labels, FILE *file, const FileStart *start) {
    CocoReader reader = {.stream.file = file, .labels = labels};
    labels->has_boxes = true;
    bool ok = read_lists(&reader) && declare_categories(&reader) && chain_annotations(&reader);
    for (int i = 0; ok && i < (int)reader.images.count; i++)
        ok = add_image_record(&reader, i);
    Items *lists[] = {&reader.images, &reader.categories, &reader.annotations};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        free(lists[i]->items);
        strings_free(&lists[i]->names);
        map_free(&lists[i]->places);
    }
    free(reader.numbers);
    free(reader.stream.text);
    strings_free(&reader.parents);
    return ok || fail("%s:%d: %s", start->path, reader.stream.line + 1, error_message());
}

const LabelFormat COCO_FORMAT = {"COCO", ".json", claims_coco, read_coco, .is_sidecar = false};
