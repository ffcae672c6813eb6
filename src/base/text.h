// The line reader that every text format uses, and numbers to and from text.
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

enum { MAX_LINE_BYTES = 65536 };

// Gets a line that is not blank, without the white space at its ends, and may change it. `number` counts from 1.
// To refuse the line, record an error and return false: the reader puts "path:number: " before the message.
typedef bool LineHandler(void *context, char *line, int number);

// Accepts LF, CRLF and CR, a UTF-8 byte order mark and a missing final newline. Refuses UTF-16 and binary files.
bool read_lines(const char *path, LineHandler *handle, void *context);
// The same for an open stream; `name` is for messages.
bool read_stream_lines(FILE *stream, const char *name, LineHandler *handle, void *context);

// Both work in place, and return the new start.
char *trim(char *text);
char *unquote(char *text);

// The whole text must be one finite number, whatever the locale. These record no error: the caller knows the mend.
bool parse_number(const char *text, double *value);
// Also takes whole numbers written as 1.0 or 1e3.
bool parse_integer(const char *text, int64_t *value);

// Adds to the string in `text`, cutting off what does not fit.
void append_text(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

// Returned by value, so that format_bytes(n).text can be an argument of printf.
typedef struct {
    char text[32];
} ShortText;

ShortText format_bytes(double bytes);      // "1.5 GiB"
ShortText format_duration(double seconds); // "42 s", "3 min 20 s", "26 h 05 min"

#endif
