// A growing list of strings in one block, such as a million paths. An empty one is all zeros.
#pragma once

#include "base/error.h"

enum { MAX_STRINGS = 100000000 };

typedef struct {
    int count;
    char *text;
    size_t *starts;
    size_t text_size, text_capacity, start_capacity;
} Strings;

bool strings_add(Strings *strings, const char *text);
bool strings_format(Strings *strings, const char *format, ...) PRINTF_LIKE(2);
bool strings_add_all(Strings *strings, const Strings *more);
const char *strings_at(const Strings *strings, int index);
size_t strings_bytes(const Strings *strings); // the memory that they take
// A pointer to each string, in an array to be freed.
const char **strings_array(const Strings *strings);
// Leaves it empty.
void strings_free(Strings *strings);
