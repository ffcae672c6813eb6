// Darknet's forms that run a network on one image, or on each path that comes on standard input.
#include "cli/darknet/forms.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/lines.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Trainer *trainer;
    const Arguments *arguments;
    double started;
    cJSON *frames; // for -out
    int frame_count;
    bool cannot_draw;
} Session;

static int leftmost_first(const void *left, const void *right) {
    const TrainerDetection *a = left, *b = right;
    float order =
        a->x - a->w / 2 != b->x - b->w / 2 ? (a->x - a->w / 2) - (b->x - b->w / 2) : b->confidence - a->confidence;
    return (order > 0) - (order < 0);
}

static bool print_detections(const TrainerPrediction *prediction, bool with_boxes) {
    size_t count = (size_t)prediction->detection_count;
    TrainerDetection *sorted = allocate(count, sizeof *sorted);
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = prediction->detections[i];
    qsort(sorted, count, sizeof *sorted, leftmost_first);
    double width = prediction->width, height = prediction->height;
    for (const TrainerDetection *found = sorted; found < sorted + count; found++) {
        printf("%s: %.0f%%", printable(prediction->names[found->class_index]), 100.0 * found->confidence);
        if (with_boxes)
            printf("\t(left_x: %4.0f   top_y: %4.0f   width: %4.0f   height: %4.0f)",
                   round((found->x - found->w / 2) * width), round((found->y - found->h / 2) * height),
                   round(found->w * width), round(found->h * height));
        putchar('\n');
    }
    free(sorted);
    return true;
}

static void add_frame(Session *session, const TrainerPrediction *prediction) {
    cJSON *frame = json_add_object(session->frames, NULL);
    json_add_number(frame, "frame_id", ++session->frame_count);
    json_add_string(frame, "filename", prediction->file);
    cJSON *objects = json_add_array(frame, "objects");
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        cJSON *object = json_add_object(objects, NULL);
        json_add_number(object, "class_id", found->class_index);
        json_add_string(object, "name", prediction->names[found->class_index]);
        cJSON *box = json_add_object(object, "relative_coordinates");
        json_add_figure(box, "center_x", found->x);
        json_add_figure(box, "center_y", found->y);
        json_add_figure(box, "width", found->w);
        json_add_figure(box, "height", found->h);
        json_add_figure(object, "confidence", found->confidence);
    }
}

// The printed results are what matters, so a folder that cannot be written only gives a warning.
static void draw(Session *session, const TrainerPrediction *prediction) {
    if (session->cannot_draw || trainer_save_picture(prediction, "predictions.jpg") == TRAINER_OK)
        return;
    session->cannot_draw = true;
    console_message(TRAINER_WARNING, trainer_error(), NULL);
}

static TrainerStatus show(const TrainerPrediction *prediction, void *user) {
    Session *session = user;
    printf("%s: Predicted in %f milli-seconds.\n", printable(prediction->file),
           1000 * (clock_seconds() - session->started));
    int top = prediction->detector ? 0 : MIN(MAX(prediction->top, 1), prediction->class_count);
    for (int i = 0, label = -1; i < top; i++) {
        label = next_likeliest(prediction, label);
        printf("%s: %f\n", printable(prediction->names[label]), (double)prediction->probabilities[label]);
    }
    if (prediction->detector) {
        if (!print_detections(prediction, flag_value(session->arguments, "ext_output") != NULL))
            return TRAINER_ERROR;
        if (flag_value(session->arguments, "save_labels") && trainer_save_labels(prediction, NULL) != TRAINER_OK)
            return TRAINER_ERROR;
        if (flag_value(session->arguments, "out"))
            add_frame(session, prediction);
        draw(session, prediction);
    }
    session->started = clock_seconds();
    return TRAINER_OK;
}

static bool predict_path(Session *session, const char *path) {
    session->started = clock_seconds();
    return trainer_predict(session->trainer, path, show, session) == TRAINER_OK;
}

static void prompt(void) {
    fputs("Enter Image Path: ", stdout);
    fflush(stdout);
}

static bool predict_line(void *session, char *line, int number) {
    (void)number;
    if (!predict_path(session, unquote(line)))
        return false;
    prompt();
    return true;
}

static bool predict_all(Session *session, const char *image) {
    if (image)
        return predict_path(session, image);
    prompt();
    bool ok = read_stream_lines(stdin, "standard input", predict_line, session);
    putchar('\n');
    return ok;
}

// The words are CFG WEIGHTS [IMAGE].
static TrainerStatus predict(Trainer *trainer, const Arguments *arguments, const char *data) {
    const char *image = arguments->words[2], *out = flag_value(arguments, "out");
    TrainerStatus status = apply_darknet_flags(trainer, arguments, data);
    if (status != TRAINER_OK)
        return status;
    if (arguments->json && (!image || out || flag_value(arguments, "save_labels")))
        return usage_error("--json needs an IMAGE, and cannot be used with -out or -save_labels");
    if (arguments->json)
        return predict_command.run(trainer, arguments);
    if (trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK)
        return TRAINER_ERROR;
    Session session = {.trainer = trainer, .arguments = arguments, .frames = out ? cJSON_CreateArray() : NULL};
    bool ok = predict_all(&session, image);
    // What was found before a bad image is kept.
    if (out && (ok || session.frame_count > 0))
        ok &= json_save(out, session.frames);
    cJSON_Delete(session.frames);
    return ok ? TRAINER_OK : TRAINER_ERROR;
}

TrainerStatus predict_with_data(Trainer *trainer, const Arguments *arguments) {
    Arguments rest = without_data(arguments);
    return predict(trainer, &rest, arguments->words[0]);
}

// Darknet takes this form's class names from its own cfg/coco.data.
TrainerStatus detect(Trainer *trainer, const Arguments *arguments) {
    return predict(trainer, arguments, path_exists("cfg/coco.data") ? "cfg/coco.data" : NULL);
}
