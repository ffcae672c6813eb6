#include "base/config.h"

#include "base/files.h"
#include "base/lines.h"
#include "base/memory.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_WORD = 64, MAX_ASKED_KEYS = 96, OVERRIDE_LINE = -1, SHOWN_STRAY_LINES = 5 };

typedef struct {
    char *key, *value;
    int line;
    char *stated; // the value that an override has replaced
} Entry;

struct Section {
    Config *config;
    char name[MAX_WORD];
    int line;
    Entry *entries;
    size_t entry_count, entry_capacity;
    const char *asked[MAX_ASKED_KEYS];
    int asked_count;
    bool has_bad_value; // Its fallback may well disagree with the other keys, which is no further mistake.
};

struct Config {
    char *path;
    bool sectioned;
    Section *sections;
    size_t section_count, section_capacity;
    char faults[ERROR_CAPACITY];
    int stray_lines;
};

static Entry *find_entry(const Section *section, const char *key) {
    for (size_t i = 0; key && i < section->entry_count; i++)
        if (strcasecmp(section->entries[i].key, key) == 0)
            return &section->entries[i];
    return NULL;
}

static bool add_section(Config *config, const char *name, int line) {
    if (config->section_count == MAX_SECTIONS)
        return fail("more than the limit of %d sections", MAX_SECTIONS);
    if (!RESERVE(config->sections, config->section_capacity, config->section_count + 1))
        return false;
    Section *section = &config->sections[config->section_count++];
    *section = (Section){.config = config, .line = line};
    for (int i = 0; name[i] && i < MAX_WORD - 1; i++)
        section->name[i] = (char)tolower((unsigned char)name[i]);
    return true;
}

static bool add_entry(Section *section, char *assignment, int line) {
    char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return fail("expected key=value, not \"%.80s\"; start a comment with #", assignment);
    *equals = '\0';
    const char *key = trim(assignment), *value = unquote(trim(equals + 1));
    Entry *entry = find_entry(section, key);
    if (entry && line != OVERRIDE_LINE) {
        warn("%s:%d: %s is repeated; the first one, on line %d, is used", section->config->path, line, key,
             entry->line);
        return true;
    }
    if (!entry) {
        if (section->entry_count == MAX_SECTION_KEYS)
            return fail("more than the limit of %d keys in one section", MAX_SECTION_KEYS);
        if (!RESERVE(section->entries, section->entry_capacity, section->entry_count + 1))
            return false;
        *(entry = &section->entries[section->entry_count++]) = (Entry){.line = OVERRIDE_LINE};
    }
    bool is_stated = entry->line != OVERRIDE_LINE;
    free(entry->key);
    free(is_stated ? NULL : entry->value);
    *entry = (Entry){copy_string(key), copy_string(value), line, is_stated ? entry->value : entry->stated};
    return entry->key && entry->value;
}

// A .data file holds paths, so there a comment must follow white space, and quotes protect it.
static void cut_comment(char *line, bool anywhere) {
    bool quoted = false;
    for (char *at = line; *at; at++) {
        quoted ^= *at == '"';
        if ((*at == '#' || *at == ';' || (anywhere && at[0] == '/' && at[1] == '/')) && !quoted &&
            (anywhere || at == line || isblank((unsigned char)at[-1]))) {
            *at = '\0';
            return;
        }
    }
}

static bool read_line(void *context, char *line, int number) {
    Config *config = context;
    cut_comment(line, config->sectioned);
    line = trim(line);
    if (line[0] == '\0')
        return true;
    if (line[0] == '[') {
        char *last = line + strlen(line) - 1;
        if (!config->sectioned)
            return fail("a .data file has no [sections]; is this the .cfg?");
        if (*last != ']')
            return fail("expected a section name alone on its line, such as [convolutional], not \"%.80s\"", line);
        *last = '\0';
        return add_section(config, trim(line + 1), number);
    }
    if (config->section_count == 0)
        return fail("a .cfg file starts with [net], not with \"%.80s\"", line);
    Section *section = &config->sections[config->section_count - 1];
    if ((strchr(line, '=') && line[0] != '=') || (!config->sectioned && section->entry_count == 0))
        return add_entry(section, line, number);
    if (config->stray_lines++ < SHOWN_STRAY_LINES) // Darknet too goes on.
        warn("%s:%d: \"%.80s\" is not key=value, so it is ignored; start a comment with #", config->path, number, line);
    return true;
}

static Config *read_config(const char *path, const char *text, bool sectioned) {
    Config *config = allocate(1, sizeof *config);
    if (!config)
        return NULL;
    config->sectioned = sectioned;
    config->path = copy_string(path);
    if (config->path && (sectioned || add_section(config, "", 1)) &&
        (text ? read_text_lines(text, path, read_line, config) : read_lines(path, read_line, config)))
        return config;
    config_free(config);
    return NULL;
}

Config *config_read(const char *path, bool sectioned) {
    return read_config(path, NULL, sectioned);
}

Config *config_parse(const char *name, const char *text) {
    return read_config(name, text, true);
}

void config_free(Config *config) {
    if (!config)
        return;
    for (size_t i = 0; i < config->section_count; i++) {
        Section *section = &config->sections[i];
        for (size_t j = 0; j < section->entry_count; j++) {
            free(section->entries[j].key);
            free(section->entries[j].value);
            free(section->entries[j].stated);
        }
        free(section->entries);
    }
    free(config->sections);
    free(config->path);
    free(config);
}

const char *config_path(const Config *config) {
    return config->path;
}

int config_section_count(const Config *config) {
    return (int)config->section_count;
}

Section *config_section(const Config *config, int index) {
    return &config->sections[index];
}

bool config_ok(const Config *config) {
    return config->faults[0] == '\0' || fail("%s", config->faults);
}

const char *section_name(const Section *section) {
    return section->name;
}

int section_line(const Section *section, const char *key) {
    const Entry *entry = find_entry(section, key);
    return entry ? entry->line : section->line;
}

bool section_override(Section *section, const char *assignment) {
    char *copy = copy_string(assignment);
    bool ok = copy && add_entry(section, copy, OVERRIDE_LINE);
    free(copy);
    return ok || fail("--set: %s", error_message());
}

const char *section_stated(const Section *section, const char *key) {
    const Entry *entry = find_entry(section, key);
    return !entry ? "" : entry->line != OVERRIDE_LINE ? entry->value : entry->stated ? entry->stated : "";
}

typedef struct {
    const Config *config;
    const char *left_out;
} Listing;

static bool write_sections(FILE *stream, const void *context) {
    const Listing *listing = context;
    for (size_t i = 0; i < listing->config->section_count; i++) {
        const Section *section = &listing->config->sections[i];
        fprintf(stream, "%s[%s]\n", i ? "\n" : "", section->name);
        for (size_t j = 0; j < section->entry_count; j++)
            if (strcasecmp(section->entries[j].key, listing->left_out) != 0)
                fprintf(stream, "%s=%s\n", section->entries[j].key, section->entries[j].value);
    }
    return true;
}

char *config_text(const Config *config, const char *left_out) {
    return text_written_by(write_sections, &(Listing){config, left_out});
}

static void describe(char text[ERROR_CAPACITY], const Section *section, const char *key, const char *format,
                     va_list arguments) {
    int line = section_line(section, key);
    if (line == OVERRIDE_LINE)
        snprintf(text, ERROR_CAPACITY, "--set: ");
    else
        snprintf(text, ERROR_CAPACITY, "%s:%d: ", section->config->path, line);
    size_t length = strlen(text);
    vsnprintf(text + length, ERROR_CAPACITY - length, format, arguments);
}

// A mistake that was copied to many layers is told once, with the other lines after it.
static void add_fault(Section *section, const char *key, const char *text) {
    static const char also[] = " (also on line";
    char *faults = section->config->faults, rest[ERROR_CAPACITY];
    const char *problem =
        strstr(text + (section_line(section, key) == OVERRIDE_LINE ? 0 : strlen(section->config->path)), ": ");
    for (char *found = faults; problem && (found = strstr(found, problem));) {
        found += strlen(problem);
        bool listed = strncmp(found, also, strlen(also)) == 0;
        char *end = strchrnul(found, '\n');
        if (!listed && found != end)
            continue;
        snprintf(rest, sizeof rest, "%s", end);
        end[-listed] = '\0';
        if (end - found < 100)
            append_text(faults, ERROR_CAPACITY, "%s %d", listed ? "," : also, section_line(section, key));
        append_text(faults, ERROR_CAPACITY, "%s)%s", end - found < 100 || end[-2] == '.' ? "" : ", ...", rest);
        return;
    }
    append_text(faults, ERROR_CAPACITY, "%s%s", faults[0] ? "\n" : "", text);
}

void section_fault(Section *section, const char *key, const char *format, ...) {
    char text[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    describe(text, section, key, format, arguments);
    va_end(arguments);
    if (!section->has_bad_value)
        add_fault(section, key, text);
}

// Each bad value is a mistake of its own.
#define value_fault(section, ...)                                                                                      \
    ((section)->has_bad_value = false, section_fault(section, __VA_ARGS__), (section)->has_bad_value = true)

void section_warn(Section *section, const char *key, const char *format, ...) {
    char text[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    describe(text, section, key, format, arguments);
    va_end(arguments);
    warn("%s", text);
}

static int edit_distance(const char *a, const char *b) {
    int row[MAX_WORD + 1], length = (int)strnlen(b, MAX_WORD);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; a[i] && i < MAX_WORD; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replace = diagonal + (tolower((unsigned char)a[i]) != b[j - 1]), skip = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(replace, skip);
        }
    }
    return row[length];
}

const char *nearest_word(const char *word, const char *const *candidates, int count) {
    const char *nearest = NULL;
    int least = 2 + (int)strnlen(word, MAX_WORD) / 3;
    for (int i = 0; i < count; i++) {
        int distance = edit_distance(word, candidates[i]);
        if (distance < least) {
            least = distance;
            nearest = candidates[i];
        }
    }
    return nearest;
}

static bool was_asked(const Section *section, const char *key) {
    for (int i = 0; i < section->asked_count; i++)
        if (strcasecmp(section->asked[i], key) == 0)
            return true;
    return false;
}

static int count_unknown(const Config *config, size_t first, size_t end, const char *key) {
    int count = 0;
    for (size_t i = first; i < end; i++)
        count += find_entry(&config->sections[i], key) && !was_asked(&config->sections[i], key);
    return count;
}

void config_warn_unknown(const Config *config) {
    enum { SHOWN_KEYS = 100 };
    const char *shown[SHOWN_KEYS];
    int shown_count = 0;
    for (size_t i = 0; i < config->section_count; i++) {
        Section *section = &config->sections[i];
        for (size_t j = 0; j < section->entry_count && shown_count < SHOWN_KEYS; j++) {
            const char *key = section->entries[j].key;
            bool known = was_asked(section, key);
            for (int k = 0; k < shown_count; k++)
                known |= strcasecmp(shown[k], key) == 0;
            if (known)
                continue;
            shown[shown_count++] = key;
            const char *nearest = nearest_word(key, section->asked, section->asked_count);
            int later = count_unknown(config, i + 1, config->section_count, key);
            char more[160] = "";
            if (later > 0)
                append_text(more, sizeof more, ", here and in %d more section%s", later, later > 1 ? "s" : "");
            if (nearest)
                append_text(more, sizeof more, "; did you mean %s?", nearest);
            section_warn(section, key, "unknown key %s is ignored%s", key, more);
        }
    }
}

const char *section_text(Section *section, const char *key, const char *fallback) {
    if (!was_asked(section, key) && section->asked_count < MAX_ASKED_KEYS)
        section->asked[section->asked_count++] = key;
    const Entry *entry = find_entry(section, key);
    return entry ? entry->value : fallback;
}

bool section_has(Section *section, const char *key) {
    return section_text(section, key, NULL) != NULL;
}

// Reads `length` bytes of a value as one number, which may have C's suffix, as in darknet's own 1.0f.
static bool read_number(Section *section, const char *key, const char *text, size_t length, bool whole, double *value) {
    char buffer[MAX_WORD];
    snprintf(buffer, sizeof buffer, "%.*s", (int)length, text);
    char *word = trim(buffer);
    size_t end = strlen(word);
    if (end > 1 && word[end - 1] == 'f' && strchr(word, '.'))
        word[end - 1] = '\0';
    if (length < sizeof buffer && parse_number(word, value)) {
        if (whole && *value != trunc(*value))
            section_warn(section, key, "%s takes whole numbers, so %s is cut to %.0f, as in darknet", key, word,
                         trunc(*value));
        *value = whole ? trunc(*value) : *value;
        return true;
    }
    value_fault(section, key, "%s needs a %snumber, not \"%.*s\"%s", key, whole ? "whole " : "", (int)MIN(length, 80),
                text, strchr(word, ',') ? "; use no commas: write 0.1, not 0,1" : "");
    return false;
}

static double section_number(Section *section, const char *key, double fallback, double least, double most,
                             bool whole) {
    const char *text = section_text(section, key, NULL);
    double value;
    if (!text || !read_number(section, key, text, strlen(text), whole, &value))
        return fallback;
    if (!whole)
        value = (float)value; // The bounds are floats, so 0.1 must be rounded as they were.
    if (value >= least && value <= most)
        return value;
    value_fault(section, key, "%s=%s is outside its limits; give a value from %.9g to %.9g", key, text, least, most);
    return fallback;
}

int section_int(Section *section, const char *key, int fallback, int least, int most) {
    return (int)section_number(section, key, fallback, least, most, true);
}

float section_float(Section *section, const char *key, float fallback, float least, float most) {
    return (float)section_number(section, key, fallback, least, most, false);
}

bool section_flag(Section *section, const char *key, bool fallback) {
    return section_int(section, key, fallback, 0, INT32_MAX) != 0;
}

int section_choice(Section *section, const char *key, int fallback, const char *const *names, int count) {
    const char *text = section_text(section, key, NULL);
    if (!text)
        return fallback;
    char list[1024] = "";
    for (int i = 0; i < count; i++) {
        if (strcasecmp(text, names[i]) == 0)
            return i;
        append_text(list, sizeof list, "%s%s", i ? ", " : "", names[i]);
    }
    value_fault(section, key, "%s=%s is not implemented; choose one of %s", key, text, list);
    return fallback;
}

// Fills whichever of `ints` and `floats` is given. A comma at the end is common in darknet's files.
static int section_list(Section *section, const char *key, int *ints, float *floats, int capacity) {
    int count = 0;
    for (const char *text = section_text(section, key, ""); *text; count++) {
        size_t length = strcspn(text, ",");
        double value;
        if (!read_number(section, key, text, length, ints != NULL, &value))
            return 0;
        if (count == capacity || value < -INT32_MAX || value > INT32_MAX) {
            value_fault(section, key, "%s is past the limit of %d values, each within %d", key, capacity, INT32_MAX);
            return 0;
        }
        if (ints)
            ints[count] = (int)value;
        else if (floats)
            floats[count] = (float)value;
        text += length + (text[length] == ',');
    }
    return count;
}

int section_ints(Section *section, const char *key, int *values, int capacity) {
    return section_list(section, key, values, NULL, capacity);
}

int section_floats(Section *section, const char *key, float *values, int capacity) {
    return section_list(section, key, NULL, values, capacity);
}

void refuse_keys(Section *section, const char *const *refused) {
    for (; refused && refused[0]; refused += 2) {
        const char *key = refused[0], *harmless = refused[1], *text = section_text(section, key, harmless);
        double value, harmless_value;
        bool equal = parse_number(text, &value) && parse_number(harmless, &harmless_value) && value == harmless_value;
        if (!equal && strcasecmp(text, harmless) != 0)
            value_fault(section, key, "%s=%s in [%s] changes the arithmetic and is not implemented; remove it", key,
                        text, section_name(section));
    }
}

void ignore_keys(Section *section, const char *const *keys) {
    for (; *keys; keys++)
        section_has(section, *keys);
}
