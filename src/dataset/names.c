#include "dataset/names.h"

#include "base/files.h"
#include "base/lines.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME_BYTES = 1024 };

bool add_class_name(Strings *names, const char *name) {
    if (names->count == MAX_CLASSES)
        return fail("there are more than the limit of %d classes", MAX_CLASSES);
    if (strlen(name) > MAX_NAME_BYTES)
        return fail("the name is longer than the limit of %d bytes; put one name on each line", MAX_NAME_BYTES);
    return (!strpbrk(name, "\r\n") || fail("a class's name has a line break; remove it")) && strings_add(names, name);
}

static bool add_name(void *context, char *line, int number) {
    (void)number;
    return add_class_name(context, unquote(line));
}

bool read_names(const char *path, Strings *names) {
    return read_lines(path, add_name, names) &&
           (names->count > 0 || fail("%s: the file is empty; put one class name on each line", path));
}

static bool needs_quotes(const char *name) {
    size_t length = strlen(name);
    return length == 0 || isspace((unsigned char)name[0]) || isspace((unsigned char)name[length - 1]) ||
           strchr("\"'", name[0]) || strncmp(name, "\xEF\xBB\xBF", 3) == 0;
}

bool write_names(FILE *stream, const void *context) {
    const Strings *names = context;
    for (int i = 0; i < names->count; i++) {
        const char *name = strings_at(names, i), *quote = needs_quotes(name) ? "\"" : "";
        fprintf(stream, "%s%s%s\n", quote, name, quote);
    }
    return true;
}

static int compare_places(const void *left, const void *right, void *names) {
    int a = *(const int *)left, b = *(const int *)right, order = strcmp(strings_at(names, a), strings_at(names, b));
    return order ? order : a - b;
}

int *sorted_places(const Strings *names) {
    int *places = allocate((size_t)names->count, sizeof *places);
    for (int i = 0; places && i < names->count; i++)
        places[i] = i;
    if (places)
        qsort_r(places, (size_t)names->count, sizeof *places, compare_places, (void *)names);
    return places;
}

int name_place(NameSet *set, const char *name) {
    int place = find_name(set, name, strlen(name));
    return place >= 0 ? place : add_to_set(set, name) ? set->list.count - 1 : -1;
}

int find_name(const NameSet *set, const char *name, size_t length) {
    return map_get(&set->places, hash_bytes(0, name, length));
}

bool add_to_set(NameSet *set, const char *name) {
    return add_class_name(&set->list, name) &&
           (find_name(set, name, strlen(name)) >= 0 || map_put(&set->places, hash_text(0, name), set->list.count - 1));
}

void name_set_free(NameSet *set) {
    strings_free(&set->list);
    map_free(&set->places);
}

// Equal names are paired in their order.
bool match_names(const Strings *names, const Strings *known, int *places) {
    int *ours = sorted_places(names), *theirs = sorted_places(known);
    bool ok = ours && theirs;
    for (int i = 0, j = 0; ok && i < names->count; i++) {
        const char *name = strings_at(names, ours[i]);
        while (j < known->count && strcmp(strings_at(known, theirs[j]), name) < 0)
            j++;
        places[ours[i]] = j < known->count && strcmp(strings_at(known, theirs[j]), name) == 0 ? theirs[j++] : -1;
    }
    free(ours);
    free(theirs);
    return ok;
}

bool number_classes(Strings *names, int classes) {
    while (names->count < classes)
        if (!strings_format(names, "%d", names->count))
            return false;
    return true;
}
