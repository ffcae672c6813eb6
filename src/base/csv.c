#include "base/csv.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

void csv_heading(FILE *stream, const char *names) {
    fprintf(stream, "\xEF\xBB\xBF%s\n", names);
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
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', stream);
        fputc(*text, stream);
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
