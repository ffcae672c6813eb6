// The names of classes.
#include "base/lines.h"
#include "data/data.h"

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

bool number_classes(Strings *names, int classes) {
    while (names->count < classes)
        if (!strings_format(names, "%d", names->count))
            return false;
    return true;
}
