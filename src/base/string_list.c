#include "base/string_list.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool strings_add(Strings *strings, const char *text) {
    size_t size = strlen(text) + 1;
    if (strings->count == MAX_STRINGS)
        return fail("there are more than the limit of %d entries", MAX_STRINGS);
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

const char **strings_array(const Strings *strings) {
    const char **array = allocate((size_t)strings->count, sizeof *array);
    for (int i = 0; array && i < strings->count; i++)
        array[i] = strings_at(strings, i);
    return array;
}

void strings_free(Strings *strings) {
    free(strings->text);
    free(strings->starts);
    *strings = (Strings){0};
}

bool strings_format(Strings *strings, const char *format, ...) {
    char text[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return strings_add(strings, text);
}

bool strings_add_all(Strings *strings, const Strings *more) {
    for (int i = 0; i < more->count; i++)
        if (!strings_add(strings, strings_at(more, i)))
            return false;
    return true;
}

size_t strings_bytes(const Strings *strings) {
    return strings->text_size + (size_t)strings->count * sizeof *strings->starts;
}
