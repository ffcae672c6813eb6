#include "eval/predict.h"

#include "base/memory.h"
#include "runtime/memory_plan.h"

#include <stdlib.h>

// The images are not known yet, so they may take most of what is spare. A threshold near 0 makes a candidate of every
// class in every slot, and those get the rest.
bool predictor_fit(Predictor *predictor, const Budget *budget) {
    size_t spare;
    if (!plan_inference_memory(&predictor->inference.runner, budget, &(HostNeeds){0}, &spare))
        return false;
    limit_decoding(spare / 2 * 3, spare / 2 * 3);
    predictor->found.most = MAX(spare / 2 / (detections_bytes(1) + 2 * sizeof(TrainerDetection)), 1000);
    return true;
}

bool predictor_open(Predictor *predictor, Engine *engine, const Budget *budget, InputShape input) {
    Inference *inference = &predictor->inference;
    if (inference_plan(inference, engine, input, 1) && predictor_fit(predictor, budget) && inference_prepare(inference))
        return true;
    predictor_free(predictor);
    return false;
}

void predictor_free(Predictor *predictor) {
    inference_free(&predictor->inference);
    free(predictor->found.items);
    free(predictor->detections);
    *predictor = (Predictor){0};
}

static bool list_detections(Predictor *predictor, ImageSize size, const MapOptions *options,
                            TrainerPrediction *prediction) {
    if (!inference_detections(&predictor->inference, 0, size, (float)options->confidence_threshold, (float)options->nms,
                              &predictor->found) ||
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

bool predictor_run(Predictor *predictor, const char *path, const MapOptions *options, TrainerPrediction *prediction) {
    Inference *inference = &predictor->inference;
    const Network *network = inference->runner.engine->network;
    Batch batch;
    ImageSize size;
    predictor->unreadable = false;
    if (!runner_borrow_batch(&inference->runner, &batch))
        return false;
    predictor->unreadable = !load_input(path, &inference->input, batch.floats, &size);
    if (predictor->unreadable || inference_run(inference) != OUTCOME_DONE)
        return false;
    *prediction =
        (TrainerPrediction){path, size.width, size.height, network->detector, .class_count = network->classes};
    if (network->detector)
        return list_detections(predictor, size, options, prediction);
    prediction->probabilities = inference_probabilities(inference, 0);
    return true;
}
