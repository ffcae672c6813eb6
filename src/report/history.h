// <base>.csv: a row for each logged step, over all the jobs of a run.
#pragma once

#include "base/ledger.h"
#include "report/profile.h"

// New columns go at the end. A figure that a row lacks is NaN, and an empty field.
typedef enum {
    COLUMN_STEP,
    COLUMN_IMAGES,
    COLUMN_SECONDS,
    COLUMN_LOSS,
    COLUMN_AVERAGE_LOSS,
    COLUMN_RATE,
    COLUMN_IMAGES_PER_SECOND,
    COLUMN_CORES_USED,
    COLUMN_THREADS,
    COLUMN_GPU_UTILISATION,
    COLUMN_VALIDATION_LOSS,
    COLUMN_TOP1,
    COLUMN_MAP50,
    COLUMN_MAP50_95,
    COLUMN_PARTS, // the seconds of each part of the split, over the whole run so far
    COLUMN_COUNT = COLUMN_PARTS + SPLIT_COUNT
} Column;

typedef struct {
    double values[COLUMN_COUNT];
} HistoryRow;

enum { MOST_SAMPLED_ROWS = 1024 };

// Evenly spaced rows, and the latest: enough for a chart, however long the run.
typedef struct {
    HistoryRow rows[MOST_SAMPLED_ROWS + 1];
    int count;
    int thinnings; // Each doubles the spacing.
    int64_t offered;
} HistorySample;

typedef struct {
    Path path;
    FILE *stream;
    Signature written;
    HistorySample steps, validations;
    double earlier_parts[SPLIT_COUNT]; // those of earlier jobs
} History;

// Keeps the rows up to `last_step`, since the later ones are about to be trained again. Close it even after a failure.
bool history_open(History *history, const char *path, int64_t last_step);
bool history_add(History *history, const HistoryRow *row);
bool history_sync(History *history); // A file that was removed is written again, with the sampled rows.
void history_close(History *history);

FileWriter write_sample; // a HistorySample, as CSV
