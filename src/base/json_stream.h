// Walks through a JSON file that is too large to hold. Only the values that the caller takes are parsed, by cJSON.
#pragma once

#include "base/json.h"

#include <stdio.h>

enum { MOST_JSON_VALUE_BYTES = 1 << 24 };

// Start from zeros and `file`, and free `text` at the end. A function that fails leaves `line` at the fault.
typedef struct {
    FILE *file;
    int line; // counts from 0
    bool failed;
    char *text;
    size_t capacity;
} JsonStream;

// Passes over a byte order mark, and expects an object.
bool json_begin(JsonStream *stream);
// Expects the bracket that opens an object or an array.
bool json_enter(JsonStream *stream, char bracket);
// Moves to the next member of an object, or with a NULL `key` to the next item of an array. The caller then takes or
// skips its value. False at the end, and after a fault, which sets `failed`. `count` is that of the earlier ones.
bool json_next(JsonStream *stream, size_t count, char key[64]);
cJSON *json_take(JsonStream *stream); // to be deleted
// An object with only those members whose keys are in the list, which spaces part. The others are never parsed. A whole
// number that is too long for a double becomes a string.
cJSON *json_take_members(JsonStream *stream, const char *keys);
bool json_skip(JsonStream *stream);
bool json_end(JsonStream *stream); // Nothing may follow.
