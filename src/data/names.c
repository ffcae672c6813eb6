#include "data/names.h"

#include "base/files.h"
#include "base/lines.h"

#include <string.h>

enum { MAX_NAME_BYTES = 1024 };

static bool add_name(void *context, char *line, int number) {
    (void)number;
    Strings *names = context;
    if (names->count == MAX_CLASSES)
        return fail("there are more than the limit of %d classes", MAX_CLASSES);
    if (strlen(line) > MAX_NAME_BYTES)
        return fail("the name is longer than the limit of %d bytes; put one name on each line", MAX_NAME_BYTES);
    return strings_add(names, unquote(line));
}

bool read_names(const char *path, Strings *names) {
    return read_lines(path, add_name, names) &&
           (names->count > 0 || fail("%s: the file is empty; put one class name on each line", path));
}

// Training writes <base>.names beside <base>_final.weights and the other weights files.
bool read_names_beside(const char *weights, const char *cfg, int classes, Strings *names) {
    Path stems[] = {path_stem(weights), path_stem(weights), path_stem(cfg)}, path;
    char *suffix = strrchr(stems[0].text, '_');
    stems[0].text[suffix ? suffix - stems[0].text : 0] = '\0';
    for (int i = 0; i < COUNT_OF(stems); i++) {
        if (!path_format(&path, "%s/%s.names", path_folder(weights).text, stems[i].text) || !path_exists(path.text))
            continue;
        return read_names(path.text, names) &&
               (names->count == classes ||
                fail("%s: there are %d names for the network's %d classes; fix the file, or name others with --data",
                     path.text, names->count, classes));
    }
    return true;
}

bool number_classes(Strings *names, int classes) {
    while (names->count < classes)
        if (!strings_format(names, "%d", names->count))
            return false;
    return true;
}
