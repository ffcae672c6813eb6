#include "cli/cli.h"

#include "base/memory.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_TOP = 5 };

static const Flag FLAGS[] = {
    {"data", "PATH", "take the class names from this data (default: the model's own)", "data"},
    {"csv", NULL, "print a CSV table, with a row for each image or box", NULL},
    {"counts", NULL, "print a CSV table, with a row for each image and a column for each class", NULL},
    {"explain", NULL, "save a heat map of where a classifier looked, in the folder of --save or else in explained/",
     "explain"},
    {0}};

typedef struct {
    Trainer *trainer;
    bool json, csv, counts, has_heading;
} Printer;

static TrainerStatus print_prediction_json(const TrainerPrediction *prediction) {
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "file", prediction->file);
    if (prediction->frame >= 0) {
        json_add_number(object, "frame", prediction->frame);
        json_add_figure(object, "time", prediction->seconds);
    }
    const char *const keys[] = {"saved", "sorted", "labels"};
    const char *const files[] = {prediction->saved, prediction->sorted, prediction->labels};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (files[i])
            json_add_string(object, keys[i], files[i]);
    cJSON *list = json_add_array(object, prediction->detector ? "detections" : "probabilities");
    for (int i = 0; !prediction->detector && i < prediction->class_count; i++)
        json_add_figure(list, NULL, prediction->probabilities[i]);
    if (!prediction->detector) {
        int best = next_likeliest(prediction, -1);
        json_add_number(object, "class", best);
        json_add_string(object, "name", prediction->names[best]);
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        const float sides[] = {found->x, found->y, found->w, found->h};
        cJSON *item = json_add_object(list, NULL);
        json_add_number(item, "class", found->class_index);
        json_add_string(item, "name", prediction->names[found->class_index]);
        json_add_figure(item, "confidence", found->confidence);
        cJSON *box = json_add_array(item, "box");
        for (int j = 0; j < COUNT_OF(sides); j++)
            json_add_figure(box, NULL, sides[j]);
    }
    return print_json(object);
}

static void print_prediction(const TrainerPrediction *prediction) {
    fputs(printable(prediction->file), stdout);
    if (prediction->frame >= 0)
        printf(", frame %lld at %.3f s", (long long)prediction->frame, prediction->seconds);
    if (prediction->saved && prediction->frame <= 0)
        printf(", saved as %s", printable(prediction->saved));
    putchar('\n');
    int top = prediction->detector ? 0 : MIN(prediction->top ? prediction->top : DEFAULT_TOP, prediction->class_count);
    for (int i = 0, label = -1; i < top; i++) {
        label = next_likeliest(prediction, label);
        printf("  %6.2f%%  %s\n", 100.0 * prediction->probabilities[label], printable(prediction->names[label]));
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        double width = prediction->width, height = prediction->height;
        printf("  %6.2f%%  %s, %.0fx%.0f pixels at left %.0f, top %.0f\n", 100.0 * found->confidence,
               printable(prediction->names[found->class_index]), found->w * width, found->h * height,
               (found->x - found->w / 2) * width, (found->y - found->h / 2) * height);
    }
    if (prediction->detector && prediction->detection_count == 0)
        puts("  nothing found");
}

static volatile sig_atomic_t ending_signal;

static void end_after_this_image(int number) {
    ending_signal = number;
}

// Files are the result then. A reader that leaves must not end the work halfway, and Ctrl-C must leave no part of a
// video.
static void guard_files(void) {
    struct sigaction action = {.sa_handler = end_after_this_image, .sa_flags = SA_RESTART | (int)SA_RESETHAND};
    signal(SIGPIPE, SIG_IGN);
    sigaction(SIGTERM, &action, NULL);
    if (signal(SIGINT, SIG_IGN) != SIG_IGN) // It stays ignored in a shell's background job.
        sigaction(SIGINT, &action, NULL);
}

static TrainerStatus show_prediction(const TrainerPrediction *prediction, void *user) {
    Printer *printer = user;
    const char *rows;
    if (ending_signal)
        return TRAINER_STOPPED;
    if (printer->json)
        return print_prediction_json(prediction);
    if (!printer->csv && !printer->counts) {
        print_prediction(prediction);
        return TRAINER_OK;
    }
    TrainerStatus status =
        trainer_csv_rows(printer->trainer, prediction, printer->counts, !printer->has_heading, &rows);
    printer->has_heading = true;
    if (status == TRAINER_OK)
        fputs(rows, stdout);
    return status;
}

static TrainerStatus predict(Trainer *trainer, const Arguments *arguments) {
    Printer printer = {trainer, arguments->json, flag_value(arguments, "csv") != NULL,
                       flag_value(arguments, "counts") != NULL, false};
    if (printer.csv + printer.counts + printer.json > 1)
        return usage_error("--csv, --counts and --json all print to standard output; choose one");
    if (flag_value(arguments, "save") || flag_value(arguments, "sort") || flag_value(arguments, "labels"))
        guard_files();
    int first = 0;
    TrainerStatus status = load_model(trainer, arguments, &first);
    if (status == TRAINER_OK && flag_value(arguments, "explain") && !flag_value(arguments, "save"))
        status = trainer_set(trainer, "save", "explained");
    if (status != TRAINER_OK)
        return status;
    int count = arguments->word_count - first;
    TrainerInput *inputs = allocate((size_t)count, sizeof *inputs);
    for (int i = 0; inputs && i < count; i++)
        inputs[i].path = arguments->words[first + i];
    status = inputs ? trainer_predict_all(trainer, inputs, count, show_prediction, &printer) : TRAINER_ERROR;
    free(inputs);
    if (ending_signal)
        raise(ending_signal);
    return status;
}

const Command predict_command = {.name = "predict",
                                 .words = "MODEL IMAGE|DIR|VIDEO...",
                                 .summary = "Classify images, or find the objects in them",
                                 .run = predict,
                                 .options = "save sort labels thresh nms top tile " NETWORK_OPTIONS,
                                 .flags = FLAGS};
