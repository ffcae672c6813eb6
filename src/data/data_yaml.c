#include "data/data_yaml.h"

#include "base/library.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/names.h"
#include "data/written_path.h"

#include <stdlib.h>
#include <string.h>

static const char NEED[] = "libyaml (Debian: libyaml-dev; Red Hat: libyaml-devel)";

bool is_yaml_name(const char *path) {
    return strcasecmp(path_extension(path), ".yaml") == 0 || strcasecmp(path_extension(path), ".yml") == 0;
}

#if __has_include(<yaml.h>)
#include <yaml.h>

enum { MOST_FILE_BYTES = 64 << 20, MOST_DEPTH = 32 };

// clang-format off
#define CALLS(X) \
    X(yaml_parser_initialize) X(yaml_parser_delete) X(yaml_parser_set_input_string) X(yaml_parser_parse) \
    X(yaml_event_delete)
// clang-format on
static struct { CALLS(LIBRARY_MEMBER) } yaml;
static Library library = {"YAML", NEED, (const char *const[]){"libyaml-0.so.2", NULL},
                          (const char *const[]){CALLS(LIBRARY_NAME) NULL}, .table = &yaml};

typedef enum {
    KEY_PATH,
    KEY_TRAIN,
    KEY_VAL,
    KEY_VALID,
    KEY_VALIDATION,
    KEY_TEST,
    KEY_NAMES,
    KEY_NC,
    KEY_KEYPOINTS,
    KEY_COUNT
} Key;
static const char *const KEYS[KEY_COUNT] = {"path", "train", "val", "valid",    "validation",
                                            "test", "names", "nc",  "kpt_shape"};

// A word, a list of words, or a map, whose keys and values take turns.
typedef struct {
    Strings words;
    yaml_event_type_t kind;
    int line;
} Value;

typedef struct {
    const char *path;
    Value values[KEY_COUNT + 1]; // The last takes what other keys have.
    int depth, line;
    Key key;
    bool awaits_value;
} YamlReader;

static bool is_null(const yaml_event_t *event) {
    const char *text = (const char *)event->data.scalar.value;
    return event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!text[0] || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static void take_key(YamlReader *reader, const char *name) {
    for (reader->key = 0; reader->key < KEY_COUNT && strcmp(name, KEYS[reader->key]) != 0;)
        reader->key++;
    strings_free(&reader->values[reader->key].words); // Of a repeated key, Python takes the last.
    reader->values[reader->key].line = reader->line;
    reader->awaits_value = true;
}

static bool take_event(YamlReader *reader, const yaml_event_t *event) {
    bool opens = event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT;
    bool closes = event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT;
    bool scalar = event->type == YAML_SCALAR_EVENT, alias = event->type == YAML_ALIAS_EVENT;
    int depth = reader->depth;
    reader->line = (int)event->start_mark.line + 1;
    reader->depth += opens - closes;
    if (!opens && !scalar && !alias)
        return true;
    if (depth == 0 || (depth == 1 && !reader->awaits_value && !scalar))
        return (depth == 0 && event->type == YAML_MAPPING_START_EVENT) ||
               fail("expected keys such as \"train:\", \"val:\" and \"names:\"");
    if (depth == 1 && !reader->awaits_value) {
        take_key(reader, (const char *)event->data.scalar.value);
        return true;
    }
    Value *value = &reader->values[reader->key];
    value->kind = depth == 1 ? event->type : value->kind;
    reader->awaits_value = false;
    if (reader->key == KEY_COUNT)
        return depth < MOST_DEPTH || fail("the values nest deeper than the limit of %d", MOST_DEPTH);
    if (alias || (opens && depth > 1))
        return fail("%s has an alias or a nested value; write it out as plain words", KEYS[reader->key]);
    return opens || (depth == 1 && is_null(event)) ||
           strings_add(&value->words, (const char *)event->data.scalar.value);
}

static bool parse(YamlReader *reader, const uint8_t *bytes, size_t size) {
    yaml_parser_t parser;
    if (!yaml.yaml_parser_initialize(&parser))
        return fail("out of memory");
    yaml.yaml_parser_set_input_string(&parser, bytes, size);
    bool ok = true;
    for (bool more = true; ok && more;) {
        yaml_event_t event;
        if (!yaml.yaml_parser_parse(&parser, &event)) {
            reader->line = (int)parser.problem_mark.line + 1;
            for (size_t i = 0; parser.error == YAML_READER_ERROR && i < MIN(parser.problem_offset, size); i++)
                reader->line += bytes[i] == '\n';
            ok = fail("this is not valid YAML (%s); save it as UTF-8, indent with spaces, and put a path with "
                      "backslashes in single quotes",
                      parser.problem ? parser.problem : "out of memory");
            break;
        }
        ok = take_event(reader, &event);
        more = event.type != YAML_DOCUMENT_END_EVENT && event.type != YAML_STREAM_END_EVENT;
        yaml.yaml_event_delete(&event);
    }
    yaml.yaml_parser_delete(&parser);
    return ok;
}

static bool read_name_map(const Strings *words, Strings *names) {
    int count = words->count / 2, *places = allocate((size_t)count, sizeof *places);
    bool ok = places != NULL;
    for (int i = 0; ok && i < count; i++) {
        int64_t label;
        ok = (parse_integer(strings_at(words, 2 * i), &label) && label >= 0 && label < count && !places[label]) ||
             fail("names has the number \"%.40s\"; number its %d classes from 0 to %d, each once",
                  strings_at(words, 2 * i), count, count - 1);
        if (ok)
            places[label] = 2 * i + 1;
    }
    for (int i = 0; ok && i < count; i++)
        ok = add_class_name(names, strings_at(words, places[i]));
    free(places);
    return ok;
}

static bool read_classes(YamlReader *reader, Layout *layout) {
    const Value *names = &reader->values[KEY_NAMES], *count = &reader->values[KEY_NC];
    int64_t classes = 0;
    reader->line = count->line;
    if (count->words.count > 0 &&
        !(parse_integer(strings_at(&count->words, 0), &classes) && classes >= 1 && classes <= MAX_CLASSES))
        return fail("nc needs a whole number from 1 to %d", MAX_CLASSES);
    layout->classes = (int)classes;
    reader->line = names->line;
    if (names->words.count == 0)
        return true;
    if (names->kind == YAML_SCALAR_EVENT)
        return locate(strings_at(&names->words, 0), (const char *[]){layout->home.text}, 1, &layout->names) !=
                   NOWHERE ||
               fail("names needs a list, such as [cat, dog]");
    bool ok = names->kind != YAML_MAPPING_START_EVENT || read_name_map(&names->words, &layout->own_names);
    for (int i = 0; ok && names->kind != YAML_MAPPING_START_EVENT && i < names->words.count; i++)
        ok = add_class_name(&layout->own_names, strings_at(&names->words, i));
    if (ok && classes && classes != layout->own_names.count)
        return fail("there are %d names, but nc is %d; make them agree", layout->own_names.count, (int)classes);
    return ok && path_format(&layout->names, "%s", reader->path);
}

// `path` often names a folder of another machine, and Roboflow writes ../train/images for a folder beside the file.
static bool find_entry(const YamlReader *reader, const char *entry, Path *found) {
    const Strings *stated = &reader->values[KEY_PATH].words;
    Path folder = path_folder(reader->path), name, root, beside;
    if (!read_written_path(entry, &name) || !read_written_path(stated->count ? strings_at(stated, 0) : ".", &root) ||
        !path_format(&beside, "%s/%s", root.text[0] == '/' ? "" : folder.text, root.text))
        return false;
    const char *inside = name.text + (strncmp(name.text, "../", 3) == 0 ? 3 : 0);
    const char *const places[][2] = {{name.text[0] == '/' ? "" : NULL, name.text + (name.text[0] == '/')},
                                     {stated->count ? beside.text + (root.text[0] == '/') : NULL, name.text},
                                     {stated->count && strcmp(root.text, ".") != 0 ? root.text : NULL, name.text},
                                     {folder.text, inside},
                                     {folder.text, name.text},
                                     {".", name.text}};
    Path path;
    for (int i = 0; i < COUNT_OF(places); i++)
        if (places[i][0] && path_format(&path, "%s/%s", places[i][0], places[i][1]) && path_exists(path.text))
            return path_without_end_slashes(found, path.text);
    const char *why = why_no_path(entry) ? why_no_path(entry)
                      : stated->count    ? why_no_path(strings_at(stated, 0))
                                         : NULL;
    return fail("cannot find \"%.300s\"%s%s", entry, why ? ": " : "; ",
                why ? why : "give it relative to this file, or correct \"path:\". trainer never downloads a data set");
}

static bool read_split(YamlReader *reader, Key key, Path *first, Strings *more) {
    const Value *value = &reader->values[key];
    reader->line = value->line;
    for (int i = 0; i < value->words.count; i++) {
        Path path;
        if (!find_entry(reader, strings_at(&value->words, i), i ? &path : first) ||
            (i > 0 && !strings_add(more, path.text)))
            return false;
    }
    return true;
}

static bool read_splits(YamlReader *reader, Layout *layout) {
    Key valid = KEY_VAL;
    while (valid < KEY_TEST && reader->values[valid].words.count == 0)
        valid++;
    reader->line = 1;
    if (reader->values[KEY_TRAIN].words.count == 0)
        return fail("there are no training images; add \"train:\" with a folder or a list");
    if (!read_split(reader, KEY_TRAIN, &layout->train, &layout->more_train) ||
        !read_split(reader, valid, &layout->valid, &layout->more_valid))
        return false;
    snprintf(layout->choice, sizeof layout->choice, "%.150s gives %.150s%s for training, and %.150s%s for validation",
             reader->path, layout->train.text, layout->more_train.count ? " and more" : "",
             layout->valid.text[0] ? layout->valid.text : "nothing", layout->more_valid.count ? " and more" : "");
    return true;
}

bool read_data_yaml(const char *path, bool needs_images, Layout *layout) {
    if (!library_load(&library))
        return fail("%s: %s", path, error_message());
    size_t size;
    uint8_t *bytes = read_file(path, MOST_FILE_BYTES, &size);
    if (!bytes)
        return false;
    YamlReader reader = {.path = path, .line = 1};
    layout->home = path_folder(path);
    bool ok = parse(&reader, bytes, size) && read_classes(&reader, layout) &&
              ((!needs_images && layout->names.text[0]) || read_splits(&reader, layout));
    layout->keypoints = reader.values[KEY_KEYPOINTS].words.count > 0;
    for (int key = 0; key <= KEY_COUNT; key++)
        strings_free(&reader.values[key].words);
    free(bytes);
    return ok || fail("%s:%d: %s", path, reader.line, error_message());
}
#else
bool read_data_yaml(const char *path, bool needs_images, Layout *layout) {
    (void)needs_images, (void)layout;
    return library_is_absent("YAML", NEED) || fail("%s: %s", path, error_message());
}
#endif
