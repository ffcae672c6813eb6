// Predicts for an image or a folder, and saves what was found.
#include "api/origin.h"
#include "api/settings.h"
#include "dataset/labels/labels.h"
#include "report/pictures.h"

#include <stdlib.h>

// It stays open from one call to the next.
static bool open_predictor(Trainer *trainer, int file_count) {
    if (!trainer->names_found && !find_class_names(trainer))
        return false;
    trainer->names_found = true;
    return predictor_open(&trainer->predictor, &trainer->engine, &trainer->budget, input_shape(trainer), file_count);
}

static bool list_files(const char *path, Strings *files) {
    if (!is_folder(path))
        return strings_add(files, path);
    return list_images(path, files) &&
           (files->count > 0 || fail("%s: the folder has no images, such as JPEG or PNG files", path));
}

TrainerStatus trainer_predict(Trainer *trainer, const char *path, TrainerPredictionHandler *handler, void *user) {
    if (!begin_network_call(trainer) || !load_inference_weights(trainer))
        return TRAINER_ERROR;
    Strings files = {0}, own_names = {0}; // Not the Trainer's names, since the handler may make other calls.
    bool ok = list_files(path, &files) && open_predictor(trainer, files.count) &&
              strings_add_all(&own_names, &trainer->names);
    const char **names = ok ? strings_array(&own_names) : NULL;
    const ScoreOptions *options = &trainer->options.run.score;
    int unreadable = 0;
    TrainerStatus status = status_of(names != NULL);
    for (int i = 0; status == TRAINER_OK && i < files.count; i++) {
        TrainerPrediction prediction;
        MapOptions map = map_options(trainer);
        bool is_open =
            trainer->predictor.wanted_batch || open_predictor(trainer, files.count); // The handler may close it.
        if (is_open && predictor_run(&trainer->predictor, &files, i, &map, &prediction)) {
            prediction.names = names;
            prediction.top = options->top ? options->top : trainer->data_top;
            status = handler(&prediction, user);
        } else if (trainer->predictor.unreadable && is_folder(path)) {
            warn("%s", error_message());
            unreadable++;
        } else {
            status = TRAINER_ERROR;
        }
    }
    if (status == TRAINER_OK && unreadable > 0)
        status = status_of(
            fail("%s: %d of its %d images cannot be read; the warnings say why", path, unreadable, files.count));
    predictor_rest(&trainer->predictor);
    strings_free(&files);
    strings_free(&own_names);
    free(names);
    return status;
}

TrainerStatus trainer_save_picture(const TrainerPrediction *prediction, const char *path) {
    return status_of(write_prediction_picture(prediction, path));
}

TrainerStatus trainer_save_labels(const TrainerPrediction *prediction, const char *path) {
    Path own;
    return status_of((path || label_file_to_write(prediction->file, &own)) &&
                     write_prediction_labels(prediction, path ? path : own.text));
}
