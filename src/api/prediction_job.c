#include "api/prediction_job.h"

#include "api/settings.h"

bool open_predictor(Trainer *trainer, int count) {
    Predictor *predictor = &trainer->predictor;
    if (!predictor_open(predictor, &trainer->engine, &trainer->budget, input_shape(trainer), count))
        return false;
    predictor->explains = trainer->options.explain && plan_tail(&predictor->inference.runner.plan);
    return predictor->explains || !trainer->options.explain ||
           fail("--explain needs a classifier that ends in one chain of layers, and %s is not one; leave the flag out",
                config_path(trainer->network->config));
}

bool predict_next(Predicting *job, const TrainerInput *input, int left, TrainerPrediction *prediction) {
    Trainer *trainer = job->trainer;
    MapOptions map = map_options(trainer);
    if ((!trainer->predictor.wanted_batch && !open_predictor(trainer, left)) || // The handler may close it.
        !predictor_run(&trainer->predictor, input, left, &map, prediction))
        return false;
    prediction->names = job->names;
    prediction->top = trainer->options.run.score.top ? trainer->options.run.score.top : trainer->data_top;
    prediction->has_frames = job->has_frames;
    prediction->frame = -1, prediction->seconds = NAN;
    return true;
}
