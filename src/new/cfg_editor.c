#include "new/cfg_editor.h"

#include "base/files.h"
#include "base/lines.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_comment(const char *text) {
    return text && (text[0] == '#' || text[0] == ';' || strncmp(text, "//", 2) == 0);
}

static bool add_line(void *context, char *text, int number) {
    CfgEditor *editor = context;
    if (text[0] == '[') {
        for (size_t i = editor->count; i > 0 && is_comment(editor->lines[i - 1].text); i--)
            editor->lines[i - 1].section++;
        editor->section_count++;
    }
    bool detached = editor->count > 0 && number > editor->last_number + 1;
    editor->last_number = number;
    if (editor->section_count == 0)
        return true;
    if (!RESERVE(editor->lines, editor->capacity, editor->count + 1))
        return false;
    editor->lines[editor->count] = (CfgLine){copy_string(text), NULL, editor->section_count - 1, detached};
    return editor->lines[editor->count++].text != NULL;
}

bool editor_open(CfgEditor *editor, const char *path, const char *text) {
    return text ? read_text_lines(text, path, add_line, editor) : read_lines(path, add_line, editor);
}

void editor_free(CfgEditor *editor) {
    for (size_t i = 0; i < editor->count; i++) {
        free(editor->lines[i].text);
        free(editor->lines[i].added);
    }
    free(editor->lines);
    *editor = (CfgEditor){0};
}

// The first line of a section, or the end of the lines. They are sorted by section.
static CfgLine *section_start(const CfgEditor *editor, int section) {
    size_t low = 0, high = editor->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (editor->lines[middle].section < section)
            low = middle + 1;
        else
            high = middle;
    }
    return editor->lines + low;
}

static CfgLine *find_key(const CfgEditor *editor, int section, const char *key) {
    size_t length = strlen(key);
    for (CfgLine *line = section_start(editor, section), *end = section_start(editor, section + 1); line < end; line++)
        if (line->text && strncasecmp(line->text, key, length) == 0 &&
            line->text[length + strspn(line->text + length, " \t")] == '=')
            return line;
    return NULL;
}

static void remove_line(CfgLine *line) {
    free(line->text);
    line->text = NULL;
}

// Adds `start` and the formatted text to `*text`, which may be NULL. Numbers get decimal points in any locale.
static void extend(CfgEditor *editor, char **text, const char *start, const char *format, va_list arguments) {
    char *more, *whole;
    locale_t users = uselocale(plain_numbers());
    bool formatted = vasprintf(&more, format, arguments) >= 0;
    uselocale(users);
    if (formatted && asprintf(&whole, "%s%s%s%s", *text ? *text : "", *text ? "\n" : "", start, more) >= 0) {
        free(*text);
        *text = whole;
    } else {
        editor->lacked_memory = true;
    }
    if (formatted)
        free(more);
}

void editor_set(CfgEditor *editor, int section, const char *key, const char *format, ...) {
    char start[64];
    snprintf(start, sizeof start, "%s=", key);
    CfgLine *line = find_key(editor, section, key);
    for (CfgLine *same = line; same; same = find_key(editor, section, key))
        remove_line(same);
    va_list arguments;
    va_start(arguments, format);
    extend(editor, line ? &line->text : &section_start(editor, section + 1)[-1].added, start, format, arguments);
    va_end(arguments);
}

void editor_remove(CfgEditor *editor, int section, const char *key) {
    for (CfgLine *line; (line = find_key(editor, section, key));) {
        remove_line(line);
        while (!line->detached && is_comment(line[-1].text))
            remove_line(--line);
    }
}

void editor_append(CfgEditor *editor, int section, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    extend(editor, &section_start(editor, section + 1)[-1].added, "", format, arguments);
    va_end(arguments);
}

static bool write_lines(FILE *stream, const void *context) {
    const CfgEditor *editor = context;
    bool gap = false;
    for (const CfgLine *line = editor->lines; line < editor->lines + editor->count; line++) {
        gap |= line->detached;
        if (line->text)
            fprintf(stream, "%s%s\n", gap ? "\n" : "", line->text);
        gap &= !line->text;
        if (line->added)
            fprintf(stream, "%s\n", line->added);
    }
    return !editor->lacked_memory || fail("out of memory");
}

char *editor_text(const CfgEditor *editor) {
    return text_written_by(write_lines, editor);
}

Network *editor_network(const CfgEditor *editor, const char *name) {
    char *text = editor_text(editor);
    Network *network = text ? network_parse(name, text) : NULL;
    free(text);
    return network;
}
