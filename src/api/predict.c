// Predicts for images and folders, and saves what was found.
#include "api/origin.h"
#include "api/video.h"
#include "base/memory.h"
#include "dataset/labels/labels.h"
#include "image/video.h"
#include "report/pictures.h"
#include "report/rows.h"

#include <stdlib.h>

static bool load_model(Trainer *trainer) {
    return begin_network_call(trainer) && load_inference_weights(trainer) &&
           (trainer->names_found = trainer->names_found || find_class_names(trainer));
}

TrainerStatus trainer_class_names(Trainer *trainer, const char *const **names, int *count) {
    const char **list =
        load_model(trainer) ? allocate_result(trainer, (size_t)trainer->names.count, sizeof *list) : NULL;
    *names = list;
    *count = list ? trainer->names.count : 0;
    for (int i = 0; i < *count; i++)
        list[i] = strings_at(&trainer->names, i);
    return status_of(list != NULL);
}

// With `unreadable`, it counts such images and goes on.
static TrainerStatus predict_images(Predicting *job, const TrainerInput *inputs, int count, int *unreadable) {
    TrainerStatus status = status_of(open_predictor(job->trainer, count));
    for (int i = 0; status == TRAINER_OK && i < count; i++) {
        TrainerPrediction prediction;
        if (predict_next(job, &inputs[i], count - i, &prediction)) {
            status = file_prediction(&job->filing, &prediction) ? job->handler(&prediction, job->user) : TRAINER_ERROR;
        } else if (job->trainer->predictor.unreadable && unreadable) {
            warn("%s", error_message());
            ++*unreadable;
        } else {
            status = TRAINER_ERROR;
        }
    }
    return status;
}

static TrainerStatus predict_folder(Predicting *job, const char *folder) {
    Strings files = {0};
    bool ok = list_images(folder, &files) &&
              (files.count > 0 || fail("%s: the folder has no images, such as JPEG or PNG files", folder));
    TrainerInput *inputs = ok ? allocate((size_t)files.count, sizeof *inputs) : NULL;
    for (int i = 0; inputs && i < files.count; i++)
        inputs[i].path = strings_at(&files, i);
    int unreadable = 0;
    TrainerStatus status = inputs ? predict_images(job, inputs, files.count, &unreadable) : TRAINER_ERROR;
    if (unreadable > 0)
        snprintf(job->shortfall, sizeof job->shortfall, "%s: %d of its %d images cannot be read; the warnings say why",
                 folder, unreadable, files.count);
    free(inputs);
    strings_free(&files);
    return status;
}

static bool is_image(const TrainerInput *input) {
    return input->bytes || !(is_folder(input->path) || is_video(input->path));
}

// Images that follow each other share their batches.
static TrainerStatus predict_inputs(Predicting *job, const TrainerInput *inputs, int count) {
    TrainerStatus status = TRAINER_OK;
    for (const TrainerInput *input = inputs, *end; status == TRAINER_OK && input < inputs + count;
         input = MAX(end, input + 1)) {
        for (end = input; end < inputs + count && is_image(end);)
            end++;
        status = end > input             ? predict_images(job, input, (int)(end - input), NULL)
                 : is_video(input->path) ? predict_video(job, input)
                                         : predict_folder(job, input->path);
    }
    return status;
}

static bool may_sort(const Trainer *trainer) {
    const Options *options = &trainer->options;
    if (!options->filing.sort || trainer->network->detector || options->has_thresh)
        return true;
    if (trainer->thresholds)
        note("unsure    answers with a confidence of at most %g; --thresh changes that",
             (double)trainer->thresholds[0]);
    return trainer->thresholds || fail("these weights have no threshold from a validation, so --sort cannot tell which "
                                       "answers are unsure; give one, as in --thresh 0.9");
}

TrainerStatus trainer_predict_all(Trainer *trainer, const TrainerInput *inputs, int count,
                                  TrainerPredictionHandler *handler, void *user) {
    if (!load_model(trainer))
        return TRAINER_ERROR;
    if (trainer->options.explain && trainer->network->detector) {
        error_set("--explain needs a classifier, and this model is a detector; --save shows its boxes");
        return TRAINER_USAGE;
    }
    if (trainer->options.tile && !trainer->network->detector) {
        error_set("--tile needs a detector, and this model is a classifier; leave it out");
        return TRAINER_USAGE;
    }
    Predicting job = {trainer, handler, .user = user};
    Strings names = {0};
    for (int i = 0; i < count; i++)
        job.has_frames |= !inputs[i].bytes && is_video(inputs[i].path);
    TrainerStatus status = filing_start(&job.filing, trainer->options.filing, inputs, count, trainer->network->detector)
                               ? TRAINER_OK
                               : TRAINER_USAGE;
    if (status == TRAINER_OK)
        status = may_sort(trainer) && strings_add_all(&names, &trainer->names) && (job.names = strings_array(&names))
                     ? predict_inputs(&job, inputs, count)
                     : TRAINER_ERROR;
    predictor_rest(&trainer->predictor);
    if (!filing_end(&job.filing) && status == TRAINER_OK)
        status = status_of(fail("some images got no labels; the warnings say why"));
    if (job.shortfall[0] && status == TRAINER_OK)
        status = status_of(fail("%s", job.shortfall));
    strings_free(&names);
    free(job.names);
    return status;
}

TrainerStatus trainer_predict(Trainer *trainer, const char *path, TrainerPredictionHandler *handler, void *user) {
    return trainer_predict_all(trainer, &(TrainerInput){.path = path}, 1, handler, user);
}

TrainerStatus trainer_csv_rows(Trainer *trainer, const TrainerPrediction *prediction, bool counts, bool with_heading,
                               const char **text) {
    free(trainer->text);
    *text = trainer->text = prediction_rows(prediction, counts, with_heading);
    return status_of(*text != NULL);
}

TrainerStatus trainer_save_picture(const TrainerPrediction *prediction, const char *path) {
    return status_of(write_prediction_picture(prediction, path));
}

TrainerStatus trainer_save_labels(const TrainerPrediction *prediction, const char *path) {
    Path own;
    return status_of((path || label_file_to_write(prediction->file, &own)) &&
                     write_prediction_labels(prediction, path ? path : own.text));
}
