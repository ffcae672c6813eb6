// JSON, on cJSON. The functions that add a value remember a lack of memory, so only json_text() needs checking.
#pragma once

#include "base/string_list.h"

#include <cjson/cJSON.h>
#include <stdbool.h>

#define EACH_JSON(item, list) for (cJSON *item = (list) ? (list)->child : NULL; (item); (item) = (item)->next) // NOLINT

// With a NULL key the parent is an array. A key that the parent has already is replaced. Returns the value.
cJSON *json_add(cJSON *parent, const char *key, cJSON *value);
#define json_add_object(parent, key) json_add(parent, key, cJSON_CreateObject())
#define json_add_array(parent, key) json_add(parent, key, cJSON_CreateArray())
#define json_add_string(parent, key, text) json_add(parent, key, cJSON_CreateString(text))
#define json_add_number(parent, key, value) json_add(parent, key, cJSON_CreateNumber((double)(value)))
#define json_add_bool(parent, key, value) json_add(parent, key, cJSON_CreateBool(value))
void json_add_strings(cJSON *parent, const char *key, const Strings *strings);
#define json_add_interval(parent, key, ends) json_add(parent, key, cJSON_CreateDoubleArray(ends, 2))
// For a measured value: it keeps only the digits that fp32 has. NaN becomes null.
void json_add_figure(cJSON *parent, const char *key, double value);

// They give NaN and "" where the object has no such value.
double json_number(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key);

bool json_take_strings(const cJSON *list, Strings *strings);

char *json_text(const cJSON *value, bool indented); // valid UTF-8, to be freed
bool json_save(const char *path, const cJSON *value);
cJSON *json_read(const char *path);
