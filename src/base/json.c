#include "base/json.h"

#include "base/text.h"
#include "base/write.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_JSON_BYTES = 1 << 28 };

static bool lacked_memory;

cJSON *json_add(cJSON *parent, const char *key, cJSON *value) {
    if (key)
        cJSON_DeleteItemFromObject(parent, key);
    if (key ? cJSON_AddItemToObject(parent, key, value) : cJSON_AddItemToArray(parent, value))
        return value;
    cJSON_Delete(value);
    lacked_memory = true;
    return NULL;
}

void json_add_strings(cJSON *parent, const char *key, const Strings *strings) {
    cJSON *list = json_add_array(parent, key);
    for (int i = 0; i < strings->count; i++)
        json_add_string(list, NULL, strings_at(strings, i));
}

bool json_take_strings(const cJSON *list, Strings *strings) {
    bool ok = true;
    EACH_JSON(item, list) ok = ok && strings_add(strings, cJSON_IsString(item) ? item->valuestring : "");
    return ok;
}

void json_add_figure(cJSON *parent, const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.8g", value);
    json_add(parent, key, isfinite(value) ? cJSON_CreateRaw(text) : cJSON_CreateNull());
}

double json_number(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItem(object, key);
    return cJSON_IsNumber(value) ? value->valuedouble : NAN;
}

const char *json_string(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
    return text ? text : "";
}

char *json_text(const cJSON *value, bool indented) {
    char *text = lacked_memory ? NULL : cJSON_PrintBuffered(value, 256, indented);
    lacked_memory = false;
    if (text)
        fix_utf8(text);
    else
        error_set("out of memory while writing JSON");
    return text;
}

bool json_save(const char *path, const cJSON *value) {
    char *text = json_text(value, true);
    bool ok = text && write_text_file(path, text);
    free(text);
    return ok;
}

cJSON *json_read(const char *path) {
    char *text = (char *)read_file(path, MOST_JSON_BYTES, &(size_t){0});
    cJSON *value = cJSON_Parse(text);
    if (text && !value)
        error_set("%s: this is not JSON", path);
    free(text);
    return value;
}
