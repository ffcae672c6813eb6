#include "report/history.h"

#include "base/checksum.h"
#include "base/lines.h"
#include "base/write.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const COLUMN_NAMES[COLUMN_PARTS] = {
    "step",         "images",          "seconds",           "loss",
    "average_loss", "learning_rate",   "images_per_second", "cores_used",
    "threads",      "gpu_utilisation", "validation_loss",   "top1",
    "map50",        "map50_95"};

static void write_heading(FILE *stream) {
    for (int i = 0; i < COLUMN_PARTS; i++)
        fprintf(stream, "%s,", COLUMN_NAMES[i]);
    for (int i = 0; i < SPLIT_COUNT; i++)
        fprintf(stream, "%s_seconds%c", SPLIT_NAMES[i], i + 1 < SPLIT_COUNT ? ',' : '\n');
}

static bool write_row(FILE *stream, const void *context) {
    const HistoryRow *row = context;
    locale_t users = uselocale(plain_numbers());
    for (int i = 0; i < COLUMN_COUNT; i++) {
        if (isfinite(row->values[i]))
            fprintf(stream, i <= COLUMN_IMAGES ? "%.0f" : "%.7g", row->values[i]);
        fputc(i + 1 < COLUMN_COUNT ? ',' : '\n', stream);
    }
    uselocale(users);
    return true;
}

// False for the heading, and for a row that a kill or a full disk cut short.
static bool parse_row(char *line, HistoryRow *row) {
    for (int i = 0; i < COLUMN_COUNT; i++) {
        const char *field = strsep(&line, ",");
        row->values[i] = NAN;
        if (!field || (field[0] && !parse_number(field, &row->values[i])))
            return false;
    }
    return isfinite(row->values[COLUMN_STEP]);
}

// The latest row is always there, and gives way to the next unless it is one of the evenly spaced.
static void offer_row(HistorySample *sample, const HistoryRow *row) {
    if (sample->count > 0 && (sample->offered - 1) % ((int64_t)1 << sample->thinnings) != 0)
        sample->count--;
    if (sample->count > MOST_SAMPLED_ROWS) {
        sample->count = MOST_SAMPLED_ROWS / 2 + 1;
        for (size_t i = 1; i < (size_t)sample->count; i++)
            sample->rows[i] = sample->rows[2 * i];
        sample->thinnings++;
    }
    sample->rows[sample->count++] = *row;
    sample->offered++;
}

static void remember_row(History *history, const HistoryRow *row) {
    offer_row(&history->steps, row);
    if (isfinite(row->values[COLUMN_TOP1]) || isfinite(row->values[COLUMN_MAP50]))
        offer_row(&history->validations, row);
}

bool write_sample(FILE *stream, const void *context) {
    const HistorySample *sample = context;
    write_heading(stream);
    for (int i = 0; i < sample->count; i++)
        write_row(stream, &sample->rows[i]);
    return true;
}

typedef struct {
    History *history;
    const char *path;
    FILE *stream;
    double kept_step, last_step;
} Copy;

static bool copy_row(void *context, char *line, int number) {
    (void)number;
    Copy *copy = context;
    HistoryRow row;
    if (parse_row(line, &row) && row.values[COLUMN_STEP] > copy->kept_step &&
        row.values[COLUMN_STEP] <= copy->last_step) {
        write_row(copy->stream, &row);
        remember_row(copy->history, &row);
        for (int i = 0; i < SPLIT_COUNT; i++)
            copy->history->earlier_parts[i] = fmax(row.values[COLUMN_PARTS + i], 0);
        copy->kept_step = row.values[COLUMN_STEP];
    }
    return true;
}

static bool write_kept_rows(FILE *stream, const void *context) {
    Copy copy = *(const Copy *)context;
    copy.stream = stream;
    write_heading(stream);
    // A crash can leave zeros at the end of a file. That is no reason not to resume.
    if (copy.last_step > 0 && path_exists(copy.path) && !read_lines(copy.path, copy_row, &copy))
        warn("%s; the history keeps the rows before that line", error_message());
    return true;
}

static bool cannot_append(const History *history) {
    return fail("%s: cannot write: %s; free some space there, and the same command resumes", history->path.text,
                strerror(errno));
}

static bool start_file(History *history, FileWriter *writer, const void *context) {
    const char *path = history->path.text;
    if (!write_file(path, writer, context) || !read_signature(path, &history->written))
        return false;
    FILE *stream = fopen(path, "ae");
    if (!stream)
        return cannot_append(history);
    history_close(history);
    history->stream = stream;
    return true;
}

bool history_open(History *history, const char *path, int64_t last_step) {
    memset(history, 0, sizeof *history);
    return path_format(&history->path, "%s", path) &&
           start_file(history, write_kept_rows,
                      &(Copy){.history = history, .path = path, .last_step = (double)last_step});
}

bool history_add(History *history, const HistoryRow *row) {
    Signature *written = &history->written;
    char *text = text_written_by(write_row, row);
    remember_row(history, row);
    if (text)
        *written = (Signature){written->size + strlen(text), checksum_add(written->checksum, text, strlen(text))};
    bool ok = text && note_bytes(history->path.text, *written) &&
              ((fputs(text, history->stream) >= 0 && fflush(history->stream) == 0) || cannot_append(history));
    free(text);
    return ok;
}

bool history_sync(History *history) {
    return (path_exists(history->path.text) || start_file(history, write_sample, &history->steps)) &&
           (fsync(fileno(history->stream)) == 0 || cannot_append(history));
}

void history_close(History *history) {
    if (history->stream)
        fclose(history->stream);
    history->stream = NULL;
}
