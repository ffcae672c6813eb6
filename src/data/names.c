#include "data/names.h"

#include "base/files.h"
#include "base/lines.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME_BYTES = 1024 };

bool add_class_name(Strings *names, const char *name) {
    if (strlen(name) > MAX_NAME_BYTES)
        return fail("the name is longer than the limit of %d bytes; put one name on each line", MAX_NAME_BYTES);
    return (!strpbrk(name, "\r\n") || fail("a class's name has a line break; remove it")) && strings_add(names, name);
}

static bool add_name(void *context, char *line, int number) {
    (void)number;
    Strings *names = context;
    if (names->count == MAX_CLASSES)
        return fail("there are more than the limit of %d classes", MAX_CLASSES);
    return add_class_name(names, unquote(line));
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

// Training writes its other files beside <base>_final.weights and the other weights files.
bool find_beside(const char *weights, const char *cfg, const char *extension, Path *path) {
    Path stems[] = {path_stem(weights), path_stem(weights), path_stem(cfg ? cfg : weights)};
    char *suffix = strrchr(stems[0].text, '_');
    stems[0].text[suffix ? suffix - stems[0].text : 0] = '\0';
    for (int i = 0; i < 2 * COUNT_OF(stems); i++)
        if (path_format(path, "%s/%s%s%s", path_folder(weights).text, stems[i / 2].text, i % 2 ? "" : SPARING_INFIX,
                        extension) &&
            path_exists(path->text))
            return true;
    return false;
}

bool read_names_beside(const char *weights, const char *cfg, int classes, Strings *names) {
    Path path;
    if (!find_beside(weights, cfg, ".names", &path))
        return true;
    return read_names(path.text, names) &&
           (names->count == classes ||
            fail("%s: there are %d names for the network's %d classes; fix the file, or name others with --data",
                 path.text, names->count, classes));
}

static int compare_places(const void *left, const void *right, void *names) {
    int a = *(const int *)left, b = *(const int *)right, order = strcmp(strings_at(names, a), strings_at(names, b));
    return order ? order : a - b;
}

static int *sorted_places(const Strings *names) {
    int *places = allocate((size_t)names->count, sizeof *places);
    for (int i = 0; places && i < names->count; i++)
        places[i] = i;
    if (places)
        qsort_r(places, (size_t)names->count, sizeof *places, compare_places, (void *)names);
    return places;
}

bool distinct_names(const Strings *names, Strings *distinct, int *places) {
    int *order = sorted_places(names);
    bool ok = order != NULL;
    for (int i = 0; ok && i < names->count; i++) {
        const char *name = strings_at(names, order[i]);
        if (i == 0 || strcmp(name, strings_at(names, order[i - 1])) != 0)
            ok = strings_add(distinct, name);
        if (places)
            places[order[i]] = distinct->count - 1;
    }
    free(order);
    return ok;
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
