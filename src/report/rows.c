#include "report/rows.h"

#include "base/csv.h"
#include "base/files.h"
#include "report/pictures.h"

#include <math.h>

enum { BOX_COLUMNS = 8, FRAME_COLUMNS = 2 };

typedef struct {
    const TrainerPrediction *prediction;
    bool with_heading;
} Rows;

static int start_row(FILE *stream, const TrainerPrediction *prediction) {
    int column = 0;
    csv_text(stream, &column, prediction->file);
    if (prediction->has_frames) {
        csv_number(stream, &column, prediction->frame < 0 ? NAN : (double)prediction->frame);
        csv_number(stream, &column, prediction->seconds);
    }
    return column;
}

static void start_heading(FILE *stream, const TrainerPrediction *prediction) {
    fputs(prediction->has_frames ? CSV_START "file,frame,time" : CSV_START "file", stream);
}

static void write_row(FILE *stream, const TrainerPrediction *prediction, int label, const float *values, int count) {
    int column = start_row(stream, prediction);
    if (count > 0) {
        csv_number(stream, &column, label);
        csv_text(stream, &column, prediction->names[label]);
    }
    for (int i = 0; i < count; i++)
        csv_number(stream, &column, values[i]);
    csv_end(stream, &column, prediction->detector ? BOX_COLUMNS + FRAME_COLUMNS * prediction->has_frames : 0);
}

// An image without a box still gets a row.
static bool write_answers(FILE *stream, const void *context) {
    const Rows *rows = context;
    const TrainerPrediction *prediction = rows->prediction;
    if (rows->with_heading) {
        start_heading(stream, prediction);
        fputs(prediction->detector ? CSV_AFTER_FILE CSV_BOX "\n" : CSV_AFTER_FILE "\n", stream);
    }
    if (!prediction->detector) {
        int best = likeliest(prediction);
        write_row(stream, prediction, best, &prediction->probabilities[best], 1);
    } else if (prediction->detection_count == 0) {
        write_row(stream, prediction, 0, NULL, 0);
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        const float values[] = {found->confidence, found->x, found->y, found->w, found->h};
        write_row(stream, prediction, found->class_index, values, COUNT_OF(values));
    }
    return true;
}

static bool write_counts(FILE *stream, const void *context) {
    const Rows *rows = context;
    const TrainerPrediction *prediction = rows->prediction;
    int column = 1, best = prediction->detector ? -1 : likeliest(prediction);
    if (rows->with_heading) {
        start_heading(stream, prediction);
        for (int label = 0; label < prediction->class_count; label++)
            csv_text(stream, &column, prediction->names[label]);
        csv_end(stream, &column, 0);
    }
    column = start_row(stream, prediction);
    for (int label = 0; label < prediction->class_count; label++) {
        int count = label == best;
        for (int i = 0; i < prediction->detection_count; i++)
            count += prediction->detections[i].class_index == label;
        csv_number(stream, &column, count);
    }
    csv_end(stream, &column, 0);
    return true;
}

char *prediction_rows(const TrainerPrediction *prediction, bool counts, bool with_heading) {
    return text_written_by(counts ? write_counts : write_answers, &(Rows){prediction, with_heading});
}
