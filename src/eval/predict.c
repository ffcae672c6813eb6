#include "eval/predict.h"

#include "base/memory.h"
#include "base/team.h"
#include "eval/tiles.h"
#include "image/read.h"
#include "report/pictures.h"
#include "runtime/memory_plan.h"

#include <stdlib.h>
#include <string.h>

// A batch is made smaller before it leaves less than this for the images.
static const size_t LEAST_SPARE_BYTES = (size_t)128 << 20;
static const size_t LEAST_DECODING_BYTES = 4 << 20; // for one image of 640x480

static void forget_errors(Predictor *predictor) {
    for (int i = 0; i < MOST_PREDICTED_AT_ONCE; i++) {
        free(predictor->errors[i]);
        predictor->errors[i] = NULL, predictor->failed[i] = false;
    }
}

// Several small images for each worker even out their times. Many weights need a large batch, since each pass reads
// them all.
static int batch_for(const Engine *engine, int file_count) {
    const Network *network = engine->network;
    double weights_per_pixel = (double)network->parameter_count / network->input.w / network->input.h;
    int each = (int)fmax(fmin(1e6 / network->input.w / network->input.h, 4), 1);
    int batch = MAX(each * team_size(), weights_per_pixel > 100 ? 16 : 1);
    return divide_up(file_count, divide_up(file_count, MIN(batch, MOST_PREDICTED_AT_ONCE)));
}

// The images are not known yet, so they may take most of what is spare. A threshold near 0 makes a candidate of every
// class in every slot, and those get the rest.
static bool share_memory(Predictor *predictor, const Budget *budget) {
    size_t spare, batch = (size_t)predictor->inference.runner.plan.batch;
    if (!plan_inference_memory(&predictor->inference.runner, budget,
                               &(HostNeeds){.bytes = LEAST_DECODING_BYTES + tiles_bytes(&predictor->inference.input)},
                               &spare) ||
        (batch > 1 && spare < LEAST_SPARE_BYTES))
        return false;
    size_t decoding = LEAST_DECODING_BYTES + spare / 2 * 3, others = batch > 1 ? decoding / 8 : 0;
    limit_decoding(batch > 1 ? others / batch : decoding, decoding - others);
    predictor->found.most = MAX(spare / 2 / (detections_bytes(1) + 2 * sizeof(TrainerDetection)), 1000);
    return true;
}

bool predictor_open(Predictor *predictor, Engine *engine, const Budget *budget, InputShape input, int file_count) {
    Inference *inference = &predictor->inference;
    int wanted = batch_for(engine, input.tiling.count ? MOST_TILES_AT_ONCE : file_count);
    inference->input = input;
    if (predictor->wanted_batch == wanted && share_memory(predictor, budget))
        return true;
    for (int batch = wanted; batch > 0; batch /= 2) {
        predictor_free(predictor);
        predictor->wanted_batch = wanted;
        if (inference_plan(inference, engine, input, batch) && share_memory(predictor, budget) &&
            inference_prepare(inference))
            return true;
    }
    predictor_free(predictor);
    return false;
}

void predictor_rest(Predictor *predictor) {
    predictor->batch = NULL;
    forget_errors(predictor);
    for (int i = 0; i < MOST_PREDICTED_AT_ONCE; i++)
        decoder_free(&predictor->decoders[i]);
}

void predictor_free(Predictor *predictor) {
    predictor_rest(predictor);
    inference_free(&predictor->inference);
    free(predictor->found.items);
    free(predictor->detections);
    *predictor = (Predictor){0};
}

typedef struct {
    Predictor *predictor;
    float *pixels;
} Loading;

static void load_task(void *context, int image, int worker) {
    const Loading *loading = context;
    Predictor *predictor = loading->predictor;
    const InputShape *input = &predictor->inference.input;
    float *pixels = loading->pixels + (size_t)image * input->width * input->height * input->channels;
    bool few_workers = team_size() <= predictor->inference.runner.plan.batch;
    if (!load_input(&predictor->decoders[few_workers ? worker : image], &predictor->batch[image], input, pixels,
                    &predictor->sizes[image]))
        predictor->errors[image] = copy_string(error_message()), predictor->failed[image] = true;
}

static bool load_batch(Predictor *predictor, int count) {
    Batch batch;
    if (!runner_borrow_batch(&predictor->inference.runner, &batch))
        return false;
    forget_errors(predictor);
    team_run("decode", count, load_task, &(Loading){predictor, batch.floats});
    return true;
}

static bool run_batch(Predictor *predictor, const TrainerInput *first, int left) {
    Inference *inference = &predictor->inference;
    int count = MIN(inference->runner.plan.batch, left);
    predictor->batch = first;
    if (!load_batch(predictor, count) || inference_run(inference) != OUTCOME_DONE)
        return false;
    if (!predictor->explains)
        return true;
    HeatMap *maps[MOST_PREDICTED_AT_ONCE];
    for (int i = 0; i < count; i++)
        maps[i] = &predictor->heat[i];
    return load_batch(predictor, count) && explain_batch(inference, predictor->sizes, count, maps) == OUTCOME_DONE;
}

static float least_threshold(const MapOptions *options, int classes) {
    float least = 1;
    for (int i = 0; i < classes; i++)
        least = fminf(least, threshold_of(options, i));
    return least;
}

static bool list_detections(Predictor *predictor, const MapOptions *options, TrainerPrediction *prediction) {
    if (!RESERVE(predictor->detections, predictor->capacity, predictor->found.count))
        return false;
    for (size_t i = 0; i < predictor->found.count; i++) {
        const Detection *found = &predictor->found.items[i];
        if (found->confidence > threshold_of(options, found->label))
            predictor->detections[prediction->detection_count++] = (TrainerDetection){
                found->label, found->confidence, found->box.x, found->box.y, found->box.w, found->box.h};
    }
    prediction->detections = predictor->detections;
    return true;
}

static bool predict_tiles(Predictor *predictor, const TrainerInput *input, const MapOptions *options,
                          TrainerPrediction *prediction) {
    Inference *inference = &predictor->inference;
    DecodeTarget target = inference_target(&inference->input);
    Image image = {0};
    predictor->unreadable = !read_input(predictor->decoders, input, &target, &image);
    bool ok =
        !predictor->unreadable && (detect_in_tiles(inference, &image, least_threshold(options, prediction->class_count),
                                                   (float)options->nms, &predictor->found) == OUTCOME_DONE ||
                                   fail("%s: %s", input->path, error_message()));
    decoder_release(predictor->decoders);
    prediction->width = image.width, prediction->height = image.height;
    return ok && list_detections(predictor, options, prediction);
}

static void classify(const Predictor *predictor, int image, const MapOptions *options, TrainerPrediction *prediction) {
    const HeatMap *heat = &predictor->heat[image];
    prediction->probabilities = inference_probabilities(&predictor->inference, image);
    int best = likeliest(prediction);
    prediction->unsure = !(prediction->probabilities[best] > threshold_of(options, best));
    if (!predictor->explains)
        return;
    prediction->heat = heat->cells;
    prediction->heat_width = heat->width, prediction->heat_height = heat->height;
    memcpy(prediction->heat_box, &heat->box, sizeof prediction->heat_box);
}

bool predictor_run(Predictor *predictor, const TrainerInput *input, int left, const MapOptions *options,
                   TrainerPrediction *prediction) {
    const Inference *inference = &predictor->inference;
    const Network *network = inference->runner.engine->network;
    *prediction = (TrainerPrediction){input->path, .detector = network->detector, .class_count = network->classes,
                                      .bytes = input->bytes, .size = input->size};
    predictor->unreadable = false;
    if (inference->input.tiling.count)
        return predict_tiles(predictor, input, options, prediction);
    if ((!predictor->batch || input - predictor->batch >= inference->runner.plan.batch) &&
        !run_batch(predictor, input, left))
        return false;
    int image = (int)(input - predictor->batch);
    if (left == 1) // The next list may lie in the same place.
        predictor->batch = NULL;
    predictor->unreadable = predictor->failed[image];
    if (predictor->unreadable)
        return predictor->errors[image] ? fail("%s", predictor->errors[image]) : fail("%s: out of memory", input->path);
    ImageSize size = predictor->sizes[image];
    prediction->width = size.width, prediction->height = size.height;
    if (network->detector)
        return inference_detections(inference, image, size, least_threshold(options, network->classes),
                                    (float)options->nms, &predictor->found) &&
               list_detections(predictor, options, prediction);
    classify(predictor, image, options, prediction);
    return true;
}
