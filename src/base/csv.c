#include "base/csv.h"

#include "base/lines.h"

#include <math.h>
#include <string.h>

void csv_heading(FILE *stream, const char *names) {
    fprintf(stream, CSV_START "%s\n", names);
}

static void start_field(FILE *stream, int *column) {
    if ((*column)++ > 0)
        fputc(',', stream);
}

// A spreadsheet would run a field that starts like a formula. The apostrophe keeps it text.
void csv_text(FILE *stream, int *column, const char *text) {
    char first = text[strspn(text, " \t\r\n")];
    start_field(stream, column);
    bool formula = text[0] == '\t' || text[0] == '\r' || (first && strchr("=+-@", first));
    fputs(formula ? "\"'" : "\"", stream);
    char valid[MAX_LINE_BYTES + 1];
    snprintf(valid, sizeof valid, "%s", text);
    fix_utf8(valid);
    for (const char *at = valid; *at; at++) {
        if (*at == '"')
            fputc('"', stream);
        fputc(*at, stream);
    }
    fputc('"', stream);
}

void csv_number(FILE *stream, int *column, double value) {
    start_field(stream, column);
    locale_t users = uselocale(plain_numbers());
    if (isfinite(value))
        fprintf(stream, "%.7g", value);
    uselocale(users);
}

void csv_end(FILE *stream, int *column, int columns) {
    while (*column < columns)
        start_field(stream, column);
    fputc('\n', stream);
    *column = 0;
}

typedef struct {
    char delimiter;
    CsvRowHandler *handle;
    void *context;
    Strings fields;
    char field[MAX_LINE_BYTES + 2];
    size_t length;
    int open_line; // where a quote opened that has not closed yet, or 0
} CsvReader;

static bool end_field(CsvReader *reader) {
    reader->field[reader->length] = '\0';
    reader->length = 0;
    return strings_add(&reader->fields, trim(reader->field));
}

static bool read_csv_line(void *context, char *line, int number) {
    CsvReader *reader = context;
    if (reader->length + strlen(line) > MAX_LINE_BYTES)
        return fail("the quote that opens on line %d does not close; add the missing quote", reader->open_line);
    for (const char *at = line; *at; at++) {
        if (*at == '"' && reader->open_line && at[1] == '"')
            reader->field[reader->length++] = *at++;
        else if (*at == '"' && (reader->open_line || reader->length == 0))
            reader->open_line = reader->open_line ? 0 : number;
        else if (*at != reader->delimiter || reader->open_line)
            reader->field[reader->length] = *at, reader->length += reader->length > 0 || *at != ' ';
        else if (!end_field(reader))
            return false;
    }
    if (reader->open_line) {
        reader->field[reader->length++] = '\n';
        return true;
    }
    bool ok = end_field(reader) && reader->handle(reader->context, &reader->fields, number);
    strings_free(&reader->fields);
    return ok;
}

bool read_csv(FILE *stream, const char *name, char delimiter, CsvRowHandler *handle, void *context) {
    CsvReader reader = {delimiter, handle, context, .length = 0};
    bool ok = read_stream_lines(stream, name, read_csv_line, &reader);
    strings_free(&reader.fields);
    return ok && (!reader.open_line ||
                  fail("%s:%d: a quote opens here and does not close; add the missing quote", name, reader.open_line));
}
