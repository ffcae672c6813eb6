#include "data/coco.h"

#include "base/checksum.h"
#include "base/json_stream.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/boxes.h"
#include "data/decode.h"
#include "data/names.h"
#include "data/written_path.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_BOXES = 100000000, PLACE_PROBES = 32 };
static const double MOST_FILE_BYTES = 64.0 * (1 << 30);

// An image or a category.
typedef struct {
    double id;
    int index, line;
    float width, height;
} Entry;

typedef struct {
    Entry *items;
    size_t count, capacity;
} Entries;

typedef struct {
    double image, category; // their ids, and later their indices
    float box[4];           // left, top, width and height, in pixels
    int line, order;
} Annotation;

typedef struct {
    JsonStream stream;
    Catalog *catalog;
    Entries images, categories;
    Strings names, parents; // of the categories
    Annotation *annotations;
    size_t count, capacity;
    Labels labels;
} CocoReader;

bool is_json_name(const char *path) {
    return strcasecmp(path_extension(path), ".json") == 0;
}

bool looks_like_coco(const char *path) {
    static const char *const keys[] = {"\"images\"", "\"annotations\"", "\"categories\"", "\"licenses\""};
    char start[1 << 16];
    FILE *stream = is_json_name(path) ? open_ordinary_file(path) : NULL;
    size_t size = stream ? fread(start, 1, sizeof start, stream) : 0;
    if (!stream)
        return false;
    fclose(stream);
    bool found = size == 0 || memchr(start, 0, size); // Reading it will then say that it is empty, or not UTF-8.
    for (int i = 0; i < COUNT_OF(keys); i++)
        found |= size > 0 && memmem(start, size, keys[i], strlen(keys[i]));
    return found;
}

// Some tools write numbers as strings.
static double number_of(const cJSON *value) {
    double number = NAN;
    return cJSON_IsNumber(value)                                                ? value->valuedouble
           : cJSON_IsString(value) && parse_number(value->valuestring, &number) ? number
                                                                                : NAN;
}

// An id that is a word becomes a hash of 52 bits.
static double id_of(const cJSON *item, const char *key) {
    const char *text = json_string(item, key);
    double number = number_of(cJSON_GetObjectItem(item, key));
    if (!isnan(number) || !text[0])
        return number;
    uint64_t hash = checksum_add(0, text, strlen(text));
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001B3;
    return (double)(hash >> 12);
}

static bool add_entry(Entries *entries, const cJSON *item, int line) {
    Entry entry = {id_of(item, "id"), (int)entries->count, line, (float)number_of(cJSON_GetObjectItem(item, "width")),
                   (float)number_of(cJSON_GetObjectItem(item, "height"))};
    if (isnan(entry.id))
        return fail("an image or a category has no \"id\"; export the file again");
    if (!RESERVE(entries->items, entries->capacity, entries->count + 1))
        return false;
    entries->items[entries->count++] = entry;
    return true;
}

static bool add_image(CocoReader *reader, const cJSON *item, int line) {
    Path path;
    return (json_string(item, "file_name")[0] || fail("an image has no \"file_name\"; export the file again")) &&
           read_written_path(json_string(item, "file_name"), &path) &&
           strings_add(&reader->catalog->paths, path.text) && add_entry(&reader->images, item, line);
}

static bool add_category(CocoReader *reader, const cJSON *item, int line) {
    const cJSON *name = cJSON_GetObjectItem(item, "name");
    char number[32];
    snprintf(number, sizeof number, "%.15g", number_of(name ? name : cJSON_GetObjectItem(item, "id")));
    if (reader->names.count == MAX_CLASSES)
        return fail("there are more than the limit of %d classes", MAX_CLASSES);
    char *text = cJSON_GetStringValue(name);
    return add_class_name(&reader->names, text ? trim(text) : number) &&
           strings_add(&reader->parents, json_string(item, "supercategory")) &&
           add_entry(&reader->categories, item, line);
}

static bool add_fault(CocoReader *reader, int line, double image, const char *problem) {
    Strings *faults = &reader->labels.faults;
    return faults->count >= MAX_FILE_FAULTS || strings_format(faults, "%s:%d: an annotation with the image_id %.15g %s",
                                                              reader->catalog->source.text, line, image, problem);
}

static bool add_annotation(CocoReader *reader, const cJSON *item, int line) {
    const cJSON *box = cJSON_GetObjectItem(item, "bbox"), *crowd = cJSON_GetObjectItem(item, "iscrowd");
    Annotation annotation = {id_of(item, "image_id"), id_of(item, "category_id"), .line = line,
                             .order = (int)reader->count};
    bool valid = cJSON_IsArray(box) && cJSON_GetArraySize(box) == COUNT_OF(annotation.box);
    for (int i = 0; valid && i < COUNT_OF(annotation.box); i++) {
        annotation.box[i] = (float)number_of(cJSON_GetArrayItem(box, i));
        valid = isfinite(annotation.box[i]) && (i < 2 || annotation.box[i] >= 0);
    }
    if (cJSON_IsTrue(crowd) || number_of(crowd) > 0)
        return labels_remark(&reader->labels, REMARK_CROWD, reader->catalog->source.text, line);
    if (!valid)
        return add_fault(reader, line, annotation.image,
                         "needs a \"bbox\" of [left, top, width, height], with no negative size");
    if (reader->count == MOST_BOXES)
        return fail("there are more than the limit of %d boxes", MOST_BOXES);
    if (!RESERVE(reader->annotations, reader->capacity, reader->count + 1))
        return false;
    reader->annotations[reader->count++] = annotation;
    return true;
}

static const struct {
    const char *name, *keys; // Other keys, such as the segmentation, are never parsed.
    bool (*add)(CocoReader *reader, const cJSON *item, int line);
} LISTS[] = {{"images", " id file_name width height ", add_image},
             {"categories", " id name supercategory ", add_category},
             {"annotations", " image_id category_id bbox iscrowd ", add_annotation}};

static bool read_item(CocoReader *reader, int list) {
    JsonStream *stream = &reader->stream;
    cJSON *item = cJSON_CreateObject();
    bool ok = (item || fail("out of memory")) && json_enter(stream, '{');
    int line = stream->line + 1;
    char key[64], word[68];
    for (size_t i = 0; ok && json_next(stream, i, key); i++) {
        stpcpy(stpcpy(stpcpy(word, " "), key), " ");
        cJSON *value = strstr(LISTS[list].keys, word) ? json_take(stream) : NULL;
        ok = value ? json_add(item, key, value) || fail("out of memory") : !stream->failed && json_skip(stream);
    }
    ok = ok && !stream->failed && LISTS[list].add(reader, item, line);
    cJSON_Delete(item);
    return ok;
}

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
        for (size_t j = 0; ok && list < COUNT_OF(LISTS) && json_next(stream, j, NULL); j++)
            ok = read_item(reader, list);
    }
    return ok && !stream->failed && json_end(stream) &&
           ((annotated && reader->images.count > 0 && reader->categories.count > 0) ||
            fail(
                "a COCO file of boxes has \"images\", \"categories\" and \"annotations\", and this lacks one of them"));
}

static int by_id(const void *left, const void *right) {
    double a = ((const Entry *)left)->id, b = ((const Entry *)right)->id;
    return (a > b) - (a < b);
}

static bool sort_entries(CocoReader *reader, Entries *entries, const char *what) {
    qsort(entries->items, entries->count, sizeof(Entry), by_id);
    for (size_t i = 1; i < entries->count; i++)
        if (entries->items[i].id == entries->items[i - 1].id) {
            reader->stream.line = entries->items[i].line - 1;
            return fail("two %s have the id %.15g; give each its own", what, entries->items[i].id);
        }
    return true;
}

static Entry *find_entry(const Entries *entries, double id) {
    return isnan(id) ? NULL : bsearch(&(Entry){.id = id}, entries->items, entries->count, sizeof(Entry), by_id);
}

static int count_found(const Catalog *catalog, const char *folder, bool names_only) {
    int found = 0;
    for (int i = 0; i < catalog->size; i += divide_up(catalog->size, PLACE_PROBES)) {
        const char *name = strings_at(&catalog->paths, i);
        Path path;
        name = names_only ? path_name(name) : name;
        found += path_format(&path, "%s/%s", name[0] == '/' ? "" : folder, name) && path_exists(path.text);
    }
    return found;
}

static bool keep_names_only(Catalog *catalog) {
    Strings paths = catalog->paths;
    bool ok = true;
    catalog->paths = (Strings){0};
    for (int i = 0; ok && i < paths.count; i++)
        ok = strings_add(&catalog->paths, path_name(strings_at(&paths, i)));
    strings_free(&paths);
    return ok;
}

// The images of annotations/instances_val2017.json are in val2017/ or images/val2017/. Other tools put them near the
// file, and some keep the folders of another machine in the names.
static bool find_images(Catalog *catalog) {
    static const char *const places[][2] = {
        {"", NULL},          {"images/", ""},     {"../", ""},  {"../images/", ""},
        {"", "/images"},     {"../", "/images"},  {"", ""},     {"images", NULL},
        {"data", NULL},      {"../images", NULL}, {"..", NULL}, {"../JPEGImages", NULL},
        {"JPEGImages", NULL}};
    Path own = path_folder(catalog->source.text), stem = path_stem(catalog->source.text), folder;
    const char *splits[] = {stem.text, strrchr(stem.text, '_') ? strrchr(stem.text, '_') + 1 : stem.text};
    int most = 0;
    for (int names_only = 0; names_only < 2; names_only++) {
        for (int i = 0; i < 2 * COUNT_OF(places); i++) {
            const char *const *place = places[i / 2];
            int found = path_format(&folder, "%s/%s%s%s", own.text, place[0], place[1] ? splits[i % 2] : "",
                                    place[1] ? place[1] : "")
                            ? count_found(catalog, folder.text, names_only)
                            : 0;
            if (found > most && path_without_end_slashes(&catalog->base, folder.text))
                most = found;
        }
        if (most > 0)
            return !names_only || keep_names_only(catalog);
    }
    return fail(
        "cannot find \"%.300s\", nor the other images that were tried; put them beside this file, or in a folder "
        "%s/ or images/ beside it or beside its folder",
        strings_at(&catalog->paths, 0), splits[1]);
}

// Roboflow adds a category with no boxes, as the parent of the others. Each category's index becomes its class.
static bool number_categories(CocoReader *reader) {
    Entry *first = reader->categories.items, *end = first + reader->categories.count;
    bool is_parent =
        end - first > 1 && strcmp(strings_at(&reader->parents, first->index), "none") == 0 &&
        strcmp(strings_at(&reader->parents, first[1].index), strings_at(&reader->names, first->index)) == 0;
    for (size_t i = 0; is_parent && i < reader->count; i++)
        is_parent = reader->annotations[i].category != first->id;
    for (Entry *category = first + is_parent; category < end; category++) {
        if (!strings_add(&reader->catalog->label_names, strings_at(&reader->names, category->index)))
            return false;
        category->index = reader->catalog->label_names.count - 1;
    }
    return true;
}

static int by_image(const void *left, const void *right) {
    const Annotation *a = left, *b = right;
    return a->image != b->image ? (a->image > b->image) - (a->image < b->image) : a->order - b->order;
}

static int by_index(const void *left, const void *right) {
    return ((const Entry *)left)->index - ((const Entry *)right)->index;
}

// Turns ids into indices, and puts the images and their annotations into the file's order of images.
static bool resolve_ids(CocoReader *reader) {
    size_t kept = 0;
    for (size_t i = 0; i < reader->count; i++) {
        Annotation *annotation = &reader->annotations[i];
        const Entry *image = find_entry(&reader->images, annotation->image);
        const Entry *category = find_entry(&reader->categories, annotation->category);
        if (image && category) {
            annotation->image = image->index;
            annotation->category = category->index;
            reader->annotations[kept++] = *annotation;
        } else if (!add_fault(reader, annotation->line, annotation->image,
                              image ? "has a category_id that \"categories\" lacks; add it there"
                                    : "is of no image in \"images\"; add it there")) {
            return false;
        }
    }
    reader->count = kept;
    if (kept > 0)
        qsort(reader->annotations, kept, sizeof(Annotation), by_image);
    qsort(reader->images.items, reader->images.count, sizeof(Entry), by_index);
    return true;
}

static bool add_image_boxes(CocoReader *reader, const Entry *image, size_t *next) {
    Catalog *catalog = reader->catalog;
    double size[] = {image->width, image->height};
    reader->stream.line = (catalog->lines[image->index] = image->line) - 1;
    for (size_t first = *next; *next < reader->count && reader->annotations[*next].image == image->index; ++*next) {
        const Annotation *annotation = &reader->annotations[*next];
        const float *pixels = annotation->box;
        if (*next - first == MAX_IMAGE_BOXES)
            return fail("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
        if (!(size[0] >= 1 && size[1] >= 1) && !image_measure(catalog_path(catalog, image->index).text, size))
            return false;
        catalog->aspects[image->index] = aspect_of(size[0], size[1]);
        double box[] = {(pixels[0] + 0.5 * pixels[2]) / size[0], (pixels[1] + 0.5 * pixels[3]) / size[1],
                        pixels[2] / size[0], pixels[3] / size[1]};
        bool tiny = fmaxf(pixels[0] + pixels[2], pixels[1] + pixels[3]) <= 1;
        if ((tiny && !labels_remark(&reader->labels, REMARK_TINY, catalog->source.text, annotation->line)) ||
            !labels_add(&reader->labels, (int)annotation->category, box, catalog->source.text, annotation->line))
            return false;
    }
    catalog->truth_starts[image->index + 1] = reader->labels.count;
    return true;
}

static bool fill_catalog(CocoReader *reader) {
    Catalog *catalog = reader->catalog;
    catalog->size = catalog->paths.count;
    catalog->format = "COCO";
    catalog->passing_bytes = 3 * (reader->count * sizeof(Annotation) + reader->images.count * sizeof(Entry));
    reader->stream.line = reader->images.items[0].line - 1;
    bool ok = find_images(catalog) && sort_entries(reader, &reader->images, "images") &&
              sort_entries(reader, &reader->categories, "categories") && number_categories(reader) &&
              resolve_ids(reader) && (catalog->lines = allocate((size_t)catalog->size, sizeof(int))) &&
              (catalog->aspects = allocate((size_t)catalog->size, sizeof(Aspect))) &&
              (catalog->truth_starts = allocate((size_t)catalog->size + 1, sizeof(size_t))) &&
              RESERVE(reader->labels.truths, reader->labels.capacity, reader->count + 1);
    for (size_t image = 0, next = 0; ok && image < reader->images.count; image++)
        ok = add_image_boxes(reader, &reader->images.items[image], &next);
    catalog->truths = reader->labels.truths;
    reader->labels.truths = NULL;
    return ok;
}

Catalog *coco_open(const char *path, Strings *faults) {
    CocoReader reader = {.catalog = allocate(1, sizeof(Catalog))};
    bool ok =
        reader.catalog && path_format(&reader.catalog->source, "%s", path) && (reader.stream.file = open_to_read(path));
    ok = ok &&
         ((read_lists(&reader) && fill_catalog(&reader)) ||
          fail("%s:%d: %s", path, reader.stream.line + 1, error_message())) &&
         strings_add_all(faults, &reader.labels.faults);
    if (ok)
        labels_report(&reader.labels, path, reader.catalog->size);
    else
        catalog_close(reader.catalog);
    if (reader.stream.file)
        fclose(reader.stream.file);
    free(reader.images.items);
    free(reader.categories.items);
    free(reader.annotations);
    strings_free(&reader.names);
    strings_free(&reader.parents);
    labels_free(&reader.labels);
    return ok ? reader.catalog : NULL;
}
