#include "report/history.h"

#include "base/lines.h"

#include <errno.h>
#include <math.h>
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

static void write_row(FILE *stream, const HistoryRow *row) {
    locale_t users = uselocale(plain_numbers());
    for (int i = 0; i < COLUMN_COUNT; i++) {
        if (isfinite(row->values[i]))
            fprintf(stream, i <= COLUMN_IMAGES ? "%.0f" : "%.7g", row->values[i]);
        fputc(i + 1 < COLUMN_COUNT ? ',' : '\n', stream);
    }
    uselocale(users);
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

static bool cannot_write(const History *history) {
    return fail("%s: cannot write: %s; free some space there, and the same command resumes", history->path.text,
                strerror(errno));
}

bool history_open(History *history, const char *path, int64_t last_step) {
    memset(history, 0, sizeof *history);
    if (!path_format(&history->path, "%s", path) ||
        !write_file(path, write_kept_rows, &(Copy){.history = history, .path = path, .last_step = (double)last_step}))
        return false;
    history->stream = fopen(path, "ae");
    return history->stream || cannot_write(history);
}

bool history_add(History *history, const HistoryRow *row) {
    remember_row(history, row);
    write_row(history->stream, row);
    return fflush(history->stream) == 0 || cannot_write(history);
}

bool history_sync(History *history) {
    if (!path_exists(history->path.text)) {
        FILE *stream =
            write_file(history->path.text, write_sample, &history->steps) ? fopen(history->path.text, "ae") : NULL;
        if (!stream)
            return cannot_write(history);
        fclose(history->stream);
        history->stream = stream;
    }
    return fsync(fileno(history->stream)) == 0 || cannot_write(history);
}

void history_close(History *history) {
    if (history->stream)
        fclose(history->stream);
    history->stream = NULL;
}
