#include "base/json_stream.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <string.h>

static int next_byte(JsonStream *stream) {
    int byte = getc_unlocked(stream->file);
    stream->line += byte == '\n' && stream->line < INT_MAX - 1;
    return byte;
}

static int peek_past_space(JsonStream *stream) {
    int byte;
    do
        byte = next_byte(stream);
    while (byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t');
    return ungetc(byte, stream->file);
}

static bool unexpected(JsonStream *stream, int byte, const char *wanted) {
    stream->failed = true;
    if (byte == EOF)
        return fail("%s", ferror(stream->file) ? strerror(errno) : "the JSON is cut short; copy or export it again");
    if (byte == 0 || byte >= 0xFE)
        return fail("this is UTF-16 or binary, not plain text; save it as UTF-8");
    return fail("expected %s in the JSON, and found '%c' at byte %lld; export it again", wanted, byte,
                (long long)ftello(stream->file));
}

bool json_enter(JsonStream *stream, char bracket) {
    int byte = peek_past_space(stream);
    return byte == bracket ? next_byte(stream) != EOF : unexpected(stream, byte, (char[]){'\'', bracket, '\'', '\0'});
}

bool json_begin(JsonStream *stream) {
    for (const char *mark = "\xEF\xBB\xBF"; *mark && peek_past_space(stream) == (unsigned char)*mark; mark++)
        next_byte(stream);
    return json_enter(stream, '{');
}

// Finds the value's end from its brackets and quotes. Returns its length, or 0. `text` gets `most` bytes at most.
static size_t scan_value(JsonStream *stream, size_t most) {
    size_t length = 0, depth = 0;
    bool quoted = false, escaped = false;
    (void)peek_past_space(stream);
    for (int byte; (byte = next_byte(stream)) != EOF && byte != 0;) {
        bool closes = !quoted && (byte == '}' || byte == ']');
        if (!quoted && depth == 0 && (closes || byte == ',' || byte == ':')) {
            ungetc(byte, stream->file);
            return length > 0 ? length : unexpected(stream, byte, "a value");
        }
        if (length < most && length + 2 > stream->capacity && !RESERVE(stream->text, stream->capacity, length + 2))
            return !(stream->failed = true);
        if (length < most)
            stream->text[length] = (char)byte;
        length++;
        depth += (size_t)(!quoted && (byte == '{' || byte == '[')) - closes;
        bool ends_string = quoted && byte == '"' && !escaped;
        quoted = !ends_string && (quoted || byte == '"');
        escaped = quoted && byte == '\\' && !escaped;
        if (depth == 0 && (closes || ends_string))
            return length;
    }
    return unexpected(stream, feof(stream->file) || ferror(stream->file) ? EOF : 0, "a value");
}

bool json_skip(JsonStream *stream) {
    return scan_value(stream, 0) > 0;
}

cJSON *json_take(JsonStream *stream) {
    size_t length = scan_value(stream, MOST_JSON_VALUE_BYTES);
    if (length == 0)
        return NULL;
    stream->text[MIN(length, MOST_JSON_VALUE_BYTES)] = '\0';
    cJSON *value = length <= MOST_JSON_VALUE_BYTES ? cJSON_ParseWithOpts(stream->text, NULL, true) : NULL;
    stream->failed |= !value;
    if (!value)
        error_set("%.40s is not valid JSON, or is longer than the limit of %d bytes", stream->text,
                  MOST_JSON_VALUE_BYTES);
    return value;
}

bool json_next(JsonStream *stream, size_t count, char key[64]) {
    if (stream->failed)
        return false;
    int byte = peek_past_space(stream);
    if (byte == (key ? '}' : ']'))
        return next_byte(stream) == EOF;
    if (count > 0 && !json_enter(stream, ','))
        return false;
    byte = peek_past_space(stream);
    if (!key)
        return true;
    size_t length = byte == '"' ? scan_value(stream, 64) : unexpected(stream, byte, "a key in double quotes");
    if (length == 0)
        return false;
    snprintf(key, 64, "%.*s", (int)MIN(length - 2, 63), stream->text + 1);
    return json_enter(stream, ':');
}

cJSON *json_take_members(JsonStream *stream, const char *keys) {
    cJSON *object = cJSON_CreateObject();
    bool ok = (object || fail("out of memory")) && json_enter(stream, '{');
    char key[64];
    for (size_t i = 0; ok && json_next(stream, i, key); i++) {
        cJSON *value = is_listed(keys, key, strlen(key)) ? json_take(stream) : NULL;
        if (cJSON_IsNumber(value) && strspn(stream->text, "-0123456789") > DBL_DIG) {
            cJSON_Delete(value);
            ok = json_add_string(object, key, trim(stream->text)) || fail("out of memory");
        } else {
            ok = value ? json_add(object, key, value) || fail("out of memory") : !stream->failed && json_skip(stream);
        }
    }
    if (ok && !stream->failed)
        return object;
    stream->failed = true;
    cJSON_Delete(object);
    return NULL;
}

bool json_end(JsonStream *stream) {
    int byte = peek_past_space(stream);
    return byte == EOF || unexpected(stream, byte, "nothing more");
}
