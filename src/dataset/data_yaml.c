// The data.yaml of Ultralytics and Roboflow, through libyaml. Its `download` is never run.
#include "dataset/description.h"

#include "base/library.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/names.h"
#include "dataset/paths.h"

#include <stdlib.h>
#include <string.h>

static const char NEED[] = "libyaml (Debian: libyaml-dev; Red Hat: libyaml-devel)";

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

static bool read_classes(YamlReader *reader, Description *description) {
    const Value *names = &reader->values[KEY_NAMES], *count = &reader->values[KEY_NC];
    int64_t classes = 0;
    reader->line = count->line;
    if (count->words.count > 0 &&
        !(parse_integer(strings_at(&count->words, 0), &classes) && classes >= 1 && classes <= MAX_CLASSES))
        return fail("nc needs a whole number from 1 to %d", MAX_CLASSES);
    description->classes = (int)classes;
    reader->line = names->line;
    if (names->words.count == 0)
        return true;
    Path *file = &description->names_file;
    int place;
    if (names->kind == YAML_SCALAR_EVENT)
        return locate(strings_at(&names->words, 0), &description->places, file, &place) &&
               (place != NOWHERE || fail("names needs a list, such as [cat, dog]")) &&
               read_names(file->text, &description->names);
    bool ok = names->kind != YAML_MAPPING_START_EVENT || read_name_map(&names->words, &description->names);
    for (int i = 0; ok && names->kind != YAML_MAPPING_START_EVENT && i < names->words.count; i++)
        ok = add_class_name(&description->names, strings_at(&names->words, i));
    if (ok && classes && classes != description->names.count)
        return fail("there are %d names, but nc is %d; make them agree", description->names.count, (int)classes);
    return ok && path_format(file, "%s", reader->path);
}

// As in Ultralytics, a root is tried as it is written and then in datasets/, and an entry as it is written and then
// without the ../ that Roboflow adds. The file's own folder comes last, for a `path` from another machine.
static bool find_entry(const YamlReader *reader, const char *entry, Description *description, Path *found) {
    const Strings *stated = &reader->values[KEY_PATH].words;
    Path name, roots[3], path;
    if (!read_written_path(entry, &name) || !read_written_path(stated->count ? strings_at(stated, 0) : ".", roots) ||
        !path_join(&roots[1], "datasets", roots[0].text) || !path_format(&roots[2], "."))
        return false;
    const char *names[] = {name.text, name.text + (strncmp(name.text, "../", 3) == 0 ? 3 : 0)};
    Places own = {{path_folder(reader->path)}, 1};
    // Without `path`, the format says that the entries start at the file.
    for (int i = stated->count ? 0 : 4, place; i < 8; i++) {
        if (!path_join(&path, roots[MIN(i / 2, 2)].text, names[i % 2]) ||
            !locate(path.text, i / 2 == 2 ? &own : &description->places, found, &place))
            return false;
        description->uses_home |= place > 0;
        if (place != NOWHERE)
            return true;
    }
    const char *why = why_no_path(entry) ? why_no_path(entry) : why_no_path(roots[0].text);
    return fail("cannot find \"%.300s\"%s%s", entry, why ? ": " : "; ",
                why ? why : "give it relative to this file, or correct \"path:\". trainer never downloads a data set");
}

static bool read_sources(YamlReader *reader, Key key, Side side, bool needed, Description *description) {
    const Value *value = &reader->values[key];
    reader->line = value->line;
    for (int i = 0; i < value->words.count; i++) {
        Path path;
        if (find_entry(reader, strings_at(&value->words, i), description, &path)
                ? !strings_add(&description->sources[side], path.text)
                : needed)
            return false;
    }
    return true;
}

static bool read_sides(YamlReader *reader, const DataRequest *request, Description *description) {
    Key valid = KEY_VAL;
    while (valid < KEY_TEST && reader->values[valid].words.count == 0)
        valid++;
    bool needed = request->train || request->valid;
    reader->line = 1;
    return (reader->values[KEY_TRAIN].words.count > 0 || !needed ||
            fail("there are no training images; add \"train:\" with a folder or a list")) &&
           read_sources(reader, KEY_TRAIN, SIDE_TRAIN, needed, description) &&
           read_sources(reader, valid, SIDE_VAL, needed, description) &&
           (valid == KEY_TEST || read_sources(reader, KEY_TEST, SIDE_TEST, false, description));
}

bool read_data_yaml(const char *path, const DataRequest *request, Description *description) {
    if (!library_load(&library))
        return fail("%s: %s", path, error_message());
    size_t size;
    uint8_t *bytes = read_file(path, MOST_FILE_BYTES, &size);
    if (!bytes)
        return false;
    YamlReader reader = {.path = path, .line = 1};
    bool ok =
        parse(&reader, bytes, size) && read_classes(&reader, description) && read_sides(&reader, request, description);
    description->keypoints = reader.values[KEY_KEYPOINTS].words.count > 0;
    for (int key = 0; key <= KEY_COUNT; key++)
        strings_free(&reader.values[key].words);
    free(bytes);
    return ok || fail("%s:%d: %s", path, reader.line, error_message());
}
#else
bool read_data_yaml(const char *path, const DataRequest *request, Description *description) {
    (void)request, (void)description;
    return library_is_absent("YAML", NEED) || fail("%s: %s", path, error_message());
}
#endif
