#include "base/text.h"

#include <ctype.h>
#include <iconv.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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

bool is_listed(const char *list, const char *word, size_t length) {
    for (size_t own; (own = strcspn(list, " ")) > 0; list += own + (list[own] == ' '))
        if (own == length && strncasecmp(list, word, length) == 0)
            return true;
    return false;
}

// glibc hands out its one built-in object for this, so it takes no memory and cannot fail.
locale_t plain_numbers(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

bool parse_number(const char *text, double *value) {
    if (text[strspn(text, "+-.0123456789eE")] != '\0')
        return false;
    char *end;
    *value = strtod_l(text, &end, plain_numbers());
    return end != text && *end == '\0' && isfinite(*value);
}

bool parse_decimal(char *text, double *value) {
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    return parse_number(text, value);
}

bool parse_integer(const char *text, int64_t *value) {
    double number;
    if (!parse_number(text, &number) || number != floor(number) || fabs(number) >= 0x1p53)
        return false;
    *value = (int64_t)number;
    return true;
}

bool parse_memory(const char *text, size_t *bytes) {
    char digits[32];
    size_t length = strspn(text, "0123456789.");
    const char *units = "kmgt", *unit = text[length] ? strchr(units, tolower((unsigned char)text[length])) : NULL;
    double number;
    if (!unit || length >= sizeof digits)
        return false;
    snprintf(digits, sizeof digits, "%.*s", (int)length, text);
    const char *rest = text + length + 1;
    if (!parse_number(digits, &number) || (rest[0] && strcasecmp(rest, "b") != 0 && strcasecmp(rest, "ib") != 0))
        return false;
    number = ldexp(number, 10 * (int)(unit - units + 1));
    *bytes = (size_t)fmin(number, 0x1p62);
    return *bytes > 0;
}

bool parse_walltime(const char *text, double *seconds) {
    static const double units[] = {1, 60, 3600, 86400};
    double fields[COUNT_OF(units)];
    int count = 0;
    bool has_days = false;
    for (char *end;; text = end + 1) {
        if (count == COUNT_OF(fields) || !isdigit((unsigned char)*text))
            return false;
        fields[count++] = (double)strtoul(text, &end, 10);
        if (*end == '\0')
            break;
        if (*end == '-' && count == 1)
            has_days = true;
        else if (*end != ':')
            return false;
    }
    *seconds = 0;
    for (int i = 0; i < count; i++)
        *seconds += fields[i] * units[count - 1 - i];
    return has_days == (count == COUNT_OF(fields));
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

bool fix_utf8(char *text) {
    iconv_t decoder = iconv_open("WCHAR_T", "UTF-8");
    if ((intptr_t)decoder == -1)
        return false;
    bool fixed = false;
    for (size_t left = strlen(text); left > 0;) {
        char decoded[4096], *to = decoded, *from = text;
        (void)iconv(decoder, &text, &left, &to, &(size_t){sizeof decoded});
        if (text == from)
            *text = '?', fixed = true;
    }
    iconv_close(decoder);
    return fixed;
}
