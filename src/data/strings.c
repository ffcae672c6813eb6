// Lists of strings, and the two simplest uses of them: names and faults.
#include "base/memory.h"
#include "base/text.h"
#include "data/catalog.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME_BYTES = 1024 };

bool strings_add(Strings *strings, const char *text) {
    size_t size = strlen(text) + 1;
    if (strings->count == MAX_IMAGES)
        return fail("there are more than the limit of %d entries", MAX_IMAGES);
    if (!RESERVE(strings->text, strings->text_capacity, strings->text_size + size) ||
        !RESERVE(strings->starts, strings->start_capacity, (size_t)strings->count + 1))
        return false;
    memcpy(strings->text + strings->text_size, text, size);
    strings->starts[strings->count++] = strings->text_size;
    strings->text_size += size;
    return true;
}

const char *strings_at(const Strings *strings, int index) {
    return strings->text + strings->starts[index];
}

void strings_free(Strings *strings) {
    free(strings->text);
    free(strings->starts);
    *strings = (Strings){0};
}

bool add_fault(Strings *faults, const char *format, ...) {
    char text[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return strings_add(faults, text);
}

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
