// The line reader that every text format uses.
#pragma once

#include "base/text.h"

enum { MAX_LINE_BYTES = 65536, MAX_LINES = 100000000 };

// Gets a line that is not blank, without the white space at its ends, and may change it. `number` counts from 1.
// To refuse the line, record an error and return false: the reader puts "path:number: " before the message.
typedef bool LineHandler(void *context, char *line, int number);

// Accepts LF, CRLF and CR, a UTF-8 byte order mark and a missing final newline. Refuses UTF-16 and binary files.
bool read_lines(const char *path, LineHandler *handle, void *context);
// The same for a string and for an open stream; `name` is for messages.
bool read_text_lines(const char *text, const char *name, LineHandler *handle, void *context);
bool read_stream_lines(FILE *stream, const char *name, LineHandler *handle, void *context);
