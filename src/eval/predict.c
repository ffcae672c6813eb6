// Runs a network on single images, and saves what it found.
#include "base/memory.h"
#include "base/text.h"
#include "data/draw.h"
#include "runtime/memory_plan.h"

#include <stdlib.h>
#include <string.h>

typedef struct Predictor {
    Inference inference;
    const char **names;
    int top;
    Detections found;
    TrainerDetection *detections;
    size_t capacity;
} Predictor;

void predictor_close(Trainer *trainer) {
    Predictor *predictor = trainer->predictor;
    if (!predictor)
        return;
    inference_free(&predictor->inference);
    free(predictor->names);
    free(predictor->found.items);
    free(predictor->detections);
    free(predictor);
    trainer->predictor = NULL;
}

// Training writes <base>.names beside <base>_final.weights and its kin.
static bool find_names_file(const Trainer *trainer, Path *path) {
    Path folder = path_folder(trainer->weights_path), stem = path_stem(trainer->weights_path);
    Path cfg = path_stem(config_path(trainer->network->config));
    const char *suffix = strrchr(stem.text, '_');
    int lengths[] = {suffix ? (int)(suffix - stem.text) : 0, (int)strlen(stem.text), (int)strlen(cfg.text)};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        if (path_format(path, "%s/%.*s.names", folder.text, lengths[i], i < 2 ? stem.text : cfg.text) &&
            path_exists(path->text))
            return true;
    return false;
}

static bool find_names(Trainer *trainer, int *top) {
    Strings *names = &trainer->names;
    int classes = trainer->network->classes;
    Path path;
    if (trainer->options.data) {
        Data *data = open_data(trainer, false, false);
        *top = data ? data->top : 0;
        data_close(data);
        return data != NULL;
    }
    if (names->count == 0 && trainer->weights_path && find_names_file(trainer, &path)) {
        bool read = read_names(path.text, names);
        if (read && names->count == classes)
            return true;
        if (read)
            error_set("%s: there are %d names for the network's %d classes; mend the file, or name others with --data",
                      path.text, names->count, classes);
        strings_free(names);
        return false;
    }
    if (names->count == 0)
        note("classes go by number: there is no .names file beside the weights; --data can name them");
    return number_classes(names, classes);
}

static bool open_predictor(Trainer *trainer) {
    Predictor *predictor = trainer->predictor = allocate(1, sizeof *predictor);
    if (predictor && (predictor->names = allocate((size_t)trainer->network->classes, sizeof *predictor->names)) &&
        find_names(trainer, &predictor->top) && inference_plan(&predictor->inference, trainer, 1) &&
        check_inference_memory(trainer, &predictor->inference) && inference_prepare(&predictor->inference))
        return true;
    predictor_close(trainer);
    return false;
}

static bool list_detections(Predictor *predictor, ImageSize size, float threshold, TrainerPrediction *prediction) {
    if (!inference_detections(&predictor->inference, 0, size, threshold, &predictor->found) ||
        !RESERVE(predictor->detections, predictor->capacity, predictor->found.count))
        return false;
    for (size_t i = 0; i < predictor->found.count; i++) {
        const Detection *found = &predictor->found.items[i];
        predictor->detections[i] =
            (TrainerDetection){found->label, found->confidence, found->box.x, found->box.y, found->box.w, found->box.h};
    }
    prediction->detections = predictor->detections;
    prediction->detection_count = (int)predictor->found.count;
    return true;
}

// With `unreadable`, an image that cannot be read is named and counted there, and ends nothing.
static TrainerStatus predict_file(Trainer *trainer, const char *path, int *unreadable,
                                  TrainerPredictionHandler *handler, void *user) {
    Predictor *predictor = trainer->predictor;
    Inference *inference = &predictor->inference;
    Batch batch;
    ImageSize size;
    if (!runner_borrow_batch(&inference->runner, &batch))
        return TRAINER_ERROR;
    bool loaded = load_input(path, &inference->input, batch.floats, &size);
    if (!loaded && unreadable) {
        warn("%s", error_message());
        ++*unreadable;
        return TRAINER_OK;
    }
    if (!loaded || !inference_run(inference))
        return TRAINER_ERROR;
    TrainerPrediction prediction = {.file = path,
                                    .width = size.width,
                                    .height = size.height,
                                    .detector = trainer->network->detector,
                                    .class_count = trainer->network->classes,
                                    .names = predictor->names,
                                    .top = trainer->options.top ? trainer->options.top : predictor->top};
    if (!prediction.detector)
        prediction.probabilities = inference_probabilities(inference, 0);
    else if (!list_detections(predictor, size, (float)trainer->options.thresh, &prediction))
        return TRAINER_ERROR;
    return handler(&prediction, user);
}

TrainerStatus trainer_predict(Trainer *trainer, const char *path, TrainerPredictionHandler *handler, void *user) {
    if (!begin_network_call(trainer) || !load_inference_weights(trainer) ||
        !(trainer->predictor || open_predictor(trainer)))
        return TRAINER_ERROR;
    trainer->predictor->inference.input = input_shape(trainer);
    for (int i = 0; i < trainer->network->classes; i++)
        trainer->predictor->names[i] = strings_at(&trainer->names, i);
    if (!is_folder(path))
        return predict_file(trainer, path, NULL, handler, user);
    Strings files = {0};
    int unreadable = 0;
    TrainerStatus status = status_of(list_images(path, &files) &&
                                     (files.count > 0 || fail("%s: the folder has no JPEG, PNG or BMP images", path)));
    for (int i = 0; status == TRAINER_OK && i < files.count; i++)
        status = predict_file(trainer, strings_at(&files, i), &unreadable, handler, user);
    if (status == TRAINER_OK && unreadable > 0)
        status = status_of(
            fail("%s: %d of its %d images cannot be read; replace or remove them", path, unreadable, files.count));
    strings_free(&files);
    return status;
}

TrainerStatus trainer_save_picture(const TrainerPrediction *prediction, const char *path) {
    Image image;
    if (!image_read(prediction->file, 3, &image))
        return TRAINER_ERROR;
    char caption[128];
    for (int i = prediction->detection_count - 1; i >= 0; i--) { // The most confident is drawn last, on top.
        const TrainerDetection *found = &prediction->detections[i];
        snprintf(caption, sizeof caption, "%.100s %.0f%%", prediction->names[found->class_index],
                 100.0 * found->confidence);
        draw_box(&image, (Box){found->x, found->y, found->w, found->h}, found->class_index, caption);
    }
    if (!prediction->detector) {
        int best = 0;
        for (int i = 1; i < prediction->class_count; i++)
            best = prediction->probabilities[i] > prediction->probabilities[best] ? i : best;
        snprintf(caption, sizeof caption, "%.100s %.0f%%", prediction->names[best],
                 100.0 * prediction->probabilities[best]);
        draw_caption(&image, 0, best, caption);
    }
    bool ok = image_write(path, &image);
    free(image.pixels);
    return status_of(ok);
}

// Boxes are cut to the image, as labels must be.
static bool write_labels(FILE *stream, const void *context) {
    const TrainerPrediction *prediction = context;
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        double left = fmax(found->x - found->w / 2, 0), right = fmin(found->x + found->w / 2, 1);
        double top = fmax(found->y - found->h / 2, 0), bottom = fmin(found->y + found->h / 2, 1);
        if (right > left && bottom > top)
            fprintf(stream, "%d %.6f %.6f %.6f %.6f\n", found->class_index, (left + right) / 2, (top + bottom) / 2,
                    right - left, bottom - top);
    }
    return true;
}

TrainerStatus trainer_save_labels(const TrainerPrediction *prediction, const char *path) {
    locale_t users = uselocale(plain_numbers());
    bool ok = write_file(path, write_labels, prediction);
    uselocale(users);
    return status_of(ok);
}
