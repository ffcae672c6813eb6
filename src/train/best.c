// Which validation has the best weights.
#include "train/run.h"

// Top-1 would ignore a rare class, and mAP@0.5 peaks long before YOLOX's boxes are tight. NaN for other runs.
static double deciding_score(const Run *run) {
    const Network *network = run->work.engine->network;
    const Head *head = network->layers[network->layer_count - 1].head;
    if (head && head->kind == HEAD_YOLOX)
        return run->state.score.map50_95;
    return run->work.hyper->augmentation.balance ? run->state.score.balanced_accuracy : NAN;
}

// The highest of ten scores on few images is mostly luck, and the weights from the end of a falling rate are usually
// the better ones on new images. So an earlier score must be higher by more than the noise.
static bool final_wins(const Run *run, double deciding) {
    const RunState *state = &run->state;
    double lead = isnan(deciding) ? state->best_score - headline(&state->score) : state->best_second_score - deciding;
    return run->work.hyper->prefer_final && state->step == run->work.hyper->max_batches &&
           lead <= state->score.interval[1] - headline(&state->score);
}

// A few validation images soon all get the right answer, long before the weights are at their best. For --patience,
// only a higher score counts.
bool is_best(const Run *run) {
    const RunState *state = &run->state;
    double deciding = deciding_score(run);
    if (final_wins(run, deciding))
        return true;
    if (!isnan(deciding))
        return state->best_score < 0 || deciding > state->best_second_score ||
               (deciding == state->best_second_score && run->settings.patience == 0);
    if (headline(&state->score) == state->best_score && run->settings.patience == 0)
        return second_score(&state->score) > state->best_second_score;
    return headline(&state->score) > state->best_score;
}

void record_best(Run *run) {
    RunState *state = &run->state;
    state->best_score = headline(&state->score);
    state->best_second_score = isnan(deciding_score(run)) ? second_score(&state->score) : deciding_score(run);
    state->best_step = state->step;
    state->validations_since_best = 0;
}
