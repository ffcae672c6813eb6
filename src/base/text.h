// Pieces of text, and numbers to and from them.
#pragma once

#include "base/error.h"

#include <locale.h>
#include <stdint.h>
#include <stdio.h>

// Both work in place, and return the new start.
char *trim(char *text);
char *unquote(char *text);

// Whether the word is one of those in the list, in any case. Spaces part the list.
bool is_listed(const char *list, const char *word, size_t length);

// For uselocale(), around code that writes numbers to be read again: the application's may have decimal commas.
locale_t plain_numbers(void);

// The whole text must be one finite number, whatever the locale. These record no error: the caller knows the fix.
bool parse_number(const char *text, double *value);
// The same, with a decimal comma or point. It changes the text.
bool parse_decimal(char *text, double *value);
// Also takes whole numbers written as 1.0 or 1e3.
bool parse_integer(const char *text, int64_t *value);
// "15gb", "1536mb" or "2g", in powers of 1024 as schedulers count.
bool parse_memory(const char *text, size_t *bytes);
// Seconds, MM:SS, HH:MM:SS or D-HH:MM:SS.
bool parse_walltime(const char *text, double *seconds);

// Turns each byte that is not part of valid UTF-8 into "?". JSON allows nothing else, and file names may be anything.
// Returns whether there was any.
bool fix_utf8(char *text);

// Adds to the string in `text`, cutting off what does not fit.
void append_text(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

// Returned by value, so that format_bytes(n).text can be an argument of printf.
typedef struct {
    char text[32];
} ShortText;

ShortText format_bytes(double bytes);      // "1.5 GiB"
ShortText format_duration(double seconds); // "42 s", "3 min 20 s", "26 h 05 min"
