// Predicts for an image or a folder, and saves what was found.
#include "api/settings.h"
#include "data/folder.h"
#include "data/names.h"
#include "report/pictures.h"

#include <stdlib.h>

static bool find_names(Trainer *trainer) {
    Strings *names = &trainer->names;
    const Network *network = trainer->network;
    Data *data = trainer->options.data ? open_data(trainer, false, false) : NULL;
    trainer->data_top = data ? data->settings.top : 0;
    data_close(data);
    if (trainer->options.data)
        return data != NULL;
    const char *weights = names->count == 0 ? trainer->weights_path : NULL;
    if (weights && !read_names_beside(weights, config_path(network->config), network->classes, names)) {
        strings_free(names);
        return false;
    }
    if (names->count == 0 && trainer->hyper.start_weights[0]) // `new` wrote a .data file beside such a cfg.
        data_close(open_data(trainer, false, false));
    if (names->count == 0)
        note("classes are shown by number, because there is no .names file beside the weights; --data can name them");
    return number_classes(names, network->classes);
}

// It stays open from one call to the next.
static bool open_predictor(Trainer *trainer) {
    Predictor *predictor = &trainer->predictor;
    predictor->inference.input = input_shape(trainer);
    if (predictor->inference.outputs)
        return true;
    return find_names(trainer) && predictor_open(predictor, &trainer->engine, &trainer->budget, input_shape(trainer));
}

static bool list_files(const char *path, Strings *files) {
    if (!is_folder(path))
        return strings_add(files, path);
    return list_images(path, files) &&
           (files->count > 0 || fail("%s: the folder has no JPEG, PNG or BMP images", path));
}

TrainerStatus trainer_predict(Trainer *trainer, const char *path, TrainerPredictionHandler *handler, void *user) {
    if (!begin_network_call(trainer) || !load_inference_weights(trainer))
        return TRAINER_ERROR;
    if (!open_predictor(trainer))
        return TRAINER_ERROR;
    const char **names = strings_array(&trainer->names); // Not a result, since the handler may make other calls.
    const ScoreOptions *options = &trainer->options.run.score;
    float threshold = (float)options->map.confidence_threshold;
    Strings files = {0};
    int unreadable = 0;
    TrainerStatus status = status_of(names && list_files(path, &files));
    for (int i = 0; status == TRAINER_OK && i < files.count; i++) {
        TrainerPrediction prediction;
        if (predictor_run(&trainer->predictor, strings_at(&files, i), threshold, &prediction)) {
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
            fail("%s: %d of its %d images cannot be read; replace or remove them", path, unreadable, files.count));
    strings_free(&files);
    free(names);
    return status;
}

TrainerStatus trainer_save_picture(const TrainerPrediction *prediction, const char *path) {
    return status_of(write_prediction_picture(prediction, path));
}

TrainerStatus trainer_save_labels(const TrainerPrediction *prediction, const char *path) {
    return status_of(write_prediction_labels(prediction, path));
}
