// Writes CSV that a spreadsheet opens as it was meant, and reads what one saves.
#pragma once

#include "base/string_list.h"

#include <stdio.h>

// What a run's history starts with, and the tables of `predict` and `eval`.
#define CSV_HISTORY_COLUMNS "step,images,seconds,loss,"
#define CSV_AFTER_FILE ",class,name,confidence"
#define CSV_BOX ",x,y,width,height"
#define CSV_CLASS_COLUMNS "file" CSV_AFTER_FILE
#define CSV_BOX_COLUMNS CSV_CLASS_COLUMNS CSV_BOX
#define CSV_START "\xEF\xBB\xBF" // It tells a spreadsheet that the file is UTF-8.

// `names` has its commas already.
void csv_heading(FILE *stream, const char *names);
// Each writes a comma first, unless `column`, which it counts up, is 0.
void csv_text(FILE *stream, int *column, const char *text);
void csv_number(FILE *stream, int *column, double value); // NaN gives an empty field
// Fills the row with empty fields up to `columns`, and ends it.
void csv_end(FILE *stream, int *column, int columns);

// Gets the fields of a row, without the white space at their ends, and may change them. It refuses as a LineHandler.
typedef bool CsvRowHandler(void *context, const Strings *fields, int line);
// As read_stream_lines(). A field in quotes may hold the delimiter, and line breaks.
bool read_csv(FILE *stream, const char *name, char delimiter, CsvRowHandler *handle, void *context);
