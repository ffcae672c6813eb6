#include "data/voc.h"

#include "base/library.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/decode.h"
#include "data/labels.h"
#include "data/names.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char NEED[] = "expat (Debian: libexpat1-dev; Red Hat: expat-devel)";

static FILE *try_file(const char *image, const char *head_end, const char *folder, const char *tail, Path *path) {
    static const char *const extensions[] = {".xml", ".XML"};
    FILE *stream = NULL;
    for (int i = 0; !stream && i < COUNT_OF(extensions); i++)
        if (path_format(path, "%.*s%s%.*s%s", (int)(head_end - image), image, folder,
                        (int)(path_extension(image) - tail), tail, extensions[i]))
            stream = open_ordinary_file(path->text);
    return stream;
}

// Beside the image, or in a folder of annotations: in place of images/, or inside or beside the image's own folder.
FILE *open_voc_file(const char *image, Path *path) {
    static const char *const folders[] = {"Annotations/", "annotations/", "labels/", "Annotation/",
                                          "annotation/",  "annots/",      "xml/",    "xmls/"};
    const char *name = path_name(image), *images = last_image_folder(image);
    const char *slash = name > image ? memrchr(image, '/', (size_t)(name - 1 - image)) : NULL,
               *own = slash ? slash + 1 : image;
    FILE *stream = try_file(image, name, "", name, path);
    for (int i = 0; !stream && i < COUNT_OF(folders); i++) {
        stream = images ? try_file(image, images, folders[i], strchr(images, '/') + 1, path) : NULL;
        const char *parents[] = {images, name, own};
        for (int j = 0; !stream && j < COUNT_OF(parents); j++)
            stream = parents[j] ? try_file(image, parents[j], folders[i], name, path) : NULL;
    }
    errno = ENOENT;
    return stream;
}

#if __has_include(<expat.h>)
#include <expat.h>

enum { MOST_FILE_BYTES = 64 << 20, MOST_TEXT_BYTES = 2048 };

// clang-format off
#define CALLS(X) \
    X(XML_ParserCreate) X(XML_ParserFree) X(XML_SetUserData) X(XML_SetElementHandler) X(XML_SetCharacterDataHandler) \
    X(XML_SetEntityDeclHandler) X(XML_Parse) X(XML_StopParser) X(XML_GetCurrentLineNumber) X(XML_GetErrorCode) \
    X(XML_ErrorString)
// clang-format on
static struct { CALLS(LIBRARY_MEMBER) } expat;
static Library library = {"Pascal VOC", NEED, (const char *const[]){"libexpat.so.1", NULL},
                          (const char *const[]){CALLS(LIBRARY_NAME) NULL}, .table = &expat};

typedef struct {
    double corners[4]; // xmin, ymin, xmax, ymax
    int line;
    bool named, difficult;
} Object;

typedef struct {
    XML_Parser parser;
    char place[256];            // the open elements, as in "/annotation/object"
    char text[MOST_TEXT_BYTES]; // of the innermost
    double size[2];
    Object *objects;
    size_t count, capacity;
    Strings names; // one for each object
    bool failed;
} VocReader;

static void stop_unless(VocReader *reader, bool ok) {
    if (!ok && !reader->failed)
        expat.XML_StopParser(reader->parser, XML_FALSE);
    reader->failed |= !ok;
}

static bool open_element(VocReader *reader, const char *name) {
    name = strchr(name, ':') ? strchr(name, ':') + 1 : name; // without its namespace
    if (!reader->place[0] && strcasecmp(name, "annotation") != 0)
        return fail(
            "this starts with <%.40s>, and Pascal VOC starts with <annotation>; export the labels as VOC, COCO or YOLO",
            name);
    if (strlen(reader->place) + strlen(name) + 2 > sizeof reader->place)
        return fail("the elements nest too deeply for Pascal VOC");
    append_text(reader->place, sizeof reader->place, "/%s", name);
    reader->text[0] = '\0';
    if (strcasecmp(reader->place, "/annotation/object") != 0)
        return true;
    if (reader->count == MAX_IMAGE_BOXES)
        return fail("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
    if (!RESERVE(reader->objects, reader->capacity, reader->count + 1))
        return false;
    reader->objects[reader->count++] =
        (Object){{NAN, NAN, NAN, NAN}, .line = (int)expat.XML_GetCurrentLineNumber(reader->parser)};
    return true;
}

static bool read_number(char *text, double *value) {
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    return parse_number(text, value) || fail("\"%.40s\" is not a number; give it in pixels", text);
}

// The parts of an object, such as a person's hands, have names and boxes too, one level further down.
static bool close_object_part(VocReader *reader, const char *part, char *text) {
    static const char *const corners[] = {"/bndbox/xmin", "/bndbox/ymin", "/bndbox/xmax", "/bndbox/ymax"};
    Object *object = &reader->objects[reader->count - 1];
    for (int i = 0; i < COUNT_OF(corners); i++)
        if (strcasecmp(part, corners[i]) == 0)
            return read_number(text, &object->corners[i]);
    object->difficult |=
        strcasecmp(part, "/difficult") == 0 && (strcmp(text, "1") == 0 || strcasecmp(text, "true") == 0);
    if (strcasecmp(part, "/name") == 0 && text[0] && !object->named)
        return object->named = add_class_name(&reader->names, text);
    double *box = object->corners;
    return part[0] || (object->named && isfinite(box[0] + box[1] + box[2] + box[3])) ||
           fail("the <object> that ends here needs a <name>, and a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax>");
}

static bool close_element(VocReader *reader) {
    static const char object[] = "/annotation/object";
    const char *place = reader->place, *part = place + strlen(object);
    char *text = trim(reader->text);
    if (strncasecmp(place, object, strlen(object)) == 0 && (!*part || *part == '/'))
        return close_object_part(reader, part, text);
    bool height = strcasecmp(place, "/annotation/size/height") == 0;
    if (height || strcasecmp(place, "/annotation/size/width") == 0)
        (void)read_number(text, &reader->size[height]); // Without it, the image itself is measured.
    return true;
}

static void on_start(void *context, const XML_Char *name, const XML_Char **attributes) {
    (void)attributes;
    VocReader *reader = context;
    stop_unless(reader, reader->failed || open_element(reader, name));
}

static void on_end(void *context, const XML_Char *name) {
    (void)name;
    VocReader *reader = context;
    stop_unless(reader, reader->failed || close_element(reader));
    if (!reader->failed)
        *strrchr(reader->place, '/') = '\0';
}

static void on_text(void *context, const XML_Char *text, int length) {
    VocReader *reader = context;
    append_text(reader->text, sizeof reader->text, "%.*s", length, text);
}

// A few lines of entities can stand for gigabytes of text.
static void on_entity(void *context, const XML_Char *name, int parameter, const XML_Char *value, int length,
                      const XML_Char *base, const XML_Char *system, const XML_Char *public, const XML_Char *notation) {
    (void)parameter, (void)value, (void)length, (void)base, (void)system, (void)public, (void)notation;
    stop_unless(context, fail("the file declares the entity %.40s, which Pascal VOC does not use; remove it", name));
}

static bool parse(VocReader *reader, FILE *stream) {
    expat.XML_SetUserData(reader->parser, reader);
    expat.XML_SetElementHandler(reader->parser, on_start, on_end);
    expat.XML_SetCharacterDataHandler(reader->parser, on_text);
    expat.XML_SetEntityDeclHandler(reader->parser, on_entity);
    char piece[1 << 16];
    for (size_t total = 0, size = 1; size > 0; total += size) {
        size = fread(piece, 1, sizeof piece, stream);
        if (ferror(stream))
            return fail("cannot read: %s", strerror(errno));
        if (total > MOST_FILE_BYTES)
            return fail("the file is larger than the limit of %s", format_bytes(MOST_FILE_BYTES).text);
        if (expat.XML_Parse(reader->parser, piece, (int)size, size == 0) != XML_STATUS_OK)
            return !reader->failed && fail("this is not valid XML (%s); correct it, and save it as UTF-8",
                                           expat.XML_ErrorString(expat.XML_GetErrorCode(reader->parser)));
    }
    return true;
}

static bool add_object(Labels *labels, const VocReader *reader, size_t index, const char *path) {
    const Object *object = &reader->objects[index];
    const double *corners = object->corners, *size = reader->size;
    double box[] = {(corners[0] + corners[2]) / 2 / size[0], (corners[1] + corners[3]) / 2 / size[1],
                    fabs(corners[2] - corners[0]) / size[0], fabs(corners[3] - corners[1]) / size[1]};
    if (object->difficult)
        return labels_remark(labels, REMARK_DIFFICULT, path, object->line);
    if (fmax(corners[2], corners[3]) <= 1 && !labels_remark(labels, REMARK_TINY, path, object->line))
        return false;
    size_t before = labels->count;
    return labels_add(labels, 0, box, path, object->line) &&
           (labels->count == before || strings_add(&labels->names, strings_at(&reader->names, (int)index)));
}

bool voc_read(Labels *labels, FILE *stream, const char *path, const char *image) {
    if (!library_load(&library))
        return false;
    VocReader reader = {.parser = expat.XML_ParserCreate(NULL)};
    if (!reader.parser)
        return fail("out of memory while reading %s", path);
    bool read = parse(&reader, stream) && (reader.count == 0 || (reader.size[0] >= 1 && reader.size[1] >= 1) ||
                                           image_measure(image, reader.size));
    bool ok = read || strings_format(&labels->faults, "%s:%lu: %s", path,
                                     (unsigned long)expat.XML_GetCurrentLineNumber(reader.parser), error_message());
    labels->aspect = reader.count > 0 ? aspect_of(reader.size[0], reader.size[1]) : ASPECT_UNCLEAR;
    for (size_t i = 0; read && ok && i < reader.count; i++)
        ok = add_object(labels, &reader, i, path);
    expat.XML_ParserFree(reader.parser);
    free(reader.objects);
    strings_free(&reader.names);
    return ok;
}
#else
bool voc_read(Labels *labels, FILE *stream, const char *path, const char *image) {
    (void)labels, (void)stream, (void)image;
    return library_is_absent("Pascal VOC", NEED) || fail("%s: %s", path, error_message());
}
#endif
