#include "base/text.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
static const char WHITE_SPACE[] = " \t\r\n\v\f";

char *trim(char *text) {
    text += strspn(text, WHITE_SPACE);
    size_t length = strlen(text);
    while (length > 0 && strchr(WHITE_SPACE, text[length - 1]))
        text[--length] = '\0';
    return text;
}

char *unquote(char *text) {
    size_t length = strlen(text);
    if (length < 2 || (text[0] != '"' && text[0] != '\'') || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static bool handle_line(char *line, int number, LineHandler *handle, void *context) {
    // Not only on line 1: files that were joined with cat have a mark where each one began.
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    line = trim(line);
    return line[0] == '\0' || handle(context, line, number);
}

static bool split_lines(FILE *stream, char *line, int *number, LineHandler *handle, void *context) {
    size_t length = 0;
    for (int previous = 0, byte; (byte = getc_unlocked(stream)) != EOF; previous = byte) {
        if (byte == '\0')
            return fail("this is UTF-16 or binary, not plain text; save it as UTF-8");
        if (byte != '\n' && byte != '\r') {
            if (length == MAX_LINE_BYTES)
                return fail("the line is longer than the limit of %d bytes; put one item on each line", MAX_LINE_BYTES);
            line[length++] = (char)byte;
        } else if (byte == '\r' || previous != '\r') {
            line[length] = '\0';
            length = 0;
            if (!handle_line(line, *number, handle, context))
                return false;
            if (*number == INT32_MAX)
                return fail("the file has more than the limit of %d lines", INT32_MAX);
            ++*number;
        }
    }
    if (ferror(stream))
        return fail("cannot read: %s", strerror(errno));
    line[length] = '\0';
    return handle_line(line, *number, handle, context);
}

bool read_stream_lines(FILE *stream, const char *name, LineHandler *handle, void *context) {
    char line[MAX_LINE_BYTES + 1];
    int number = 1;
    return split_lines(stream, line, &number, handle, context) || fail("%s:%d: %s", name, number, error_message());
}

bool read_lines(const char *path, LineHandler *handle, void *context) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return fail("%s: cannot open: %s; check the path", path, strerror(errno));
    bool ok = read_stream_lines(stream, path, handle, context);
    fclose(stream);
    return ok;
}

bool parse_number(const char *text, double *value) {
    if (text[strspn(text, "+-.0123456789eE")] != '\0')
        return false;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && *end == '\0' && isfinite(*value);
}

bool parse_integer(const char *text, int64_t *value) {
    double number;
    if (!parse_number(text, &number) || number != floor(number) || fabs(number) >= 0x1p53)
        return false;
    *value = (int64_t)number;
    return true;
}

void append_text(char *text, size_t capacity, const char *format, ...) {
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
}

ShortText format_bytes(double bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit < COUNT_OF(units) - 1; unit++)
        bytes /= 1024;
    ShortText result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0 && bytes < 100, bytes, units[unit]);
    return result;
}

ShortText format_duration(double seconds) {
    int whole = (int)lround(fmin(fmax(seconds, 0), INT32_MAX));
    ShortText result;
    if (whole < 60)
        snprintf(result.text, sizeof result.text, "%d s", whole);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%d min %02d s", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%d h %02d min", whole / 3600, whole / 60 % 60);
    return result;
}
