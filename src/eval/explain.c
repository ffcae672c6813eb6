#include "eval/explain.h"

#include "base/memory.h"

#include <stdlib.h>

typedef struct {
    Runner *runner;
    const Tensor *features, *scores;
    int width, height; // in cells
    float *values, *left_out, *whole_scores, *scores_without;
} Explaining;

static Outcome run_forward(Runner *runner, int first, int end) {
    for (int i = first; i < end; i++) {
        if (runner->interrupt.asked && runner->interrupt.asked(runner->interrupt.context))
            return OUTCOME_INTERRUPTED;
        if (!runner->engine->backend->nodes->forward(runner->engine->device, runner->program, i))
            return OUTCOME_FAILED;
    }
    return OUTCOME_DONE;
}

// The tail's own tensors may lie over the features, so those are written whole each time.
static Outcome run_tail(const Explaining *job, float *scores) {
    const Engine *engine = job->runner->engine;
    const Plan *plan = &job->runner->plan;
    if (!engine->backend->write_tensor(engine->device, job->features, job->values))
        return OUTCOME_FAILED;
    Outcome outcome = run_forward(job->runner, (int)(plan_tail(plan) - plan->nodes), plan->node_count - 1);
    return outcome == OUTCOME_DONE ? engine->backend->read_tensor(engine->device, job->scores, scores) : outcome;
}

// `left_out` starts as zeros, so the first call clears the cell, and the second puts it back.
static void swap_cell(const Explaining *job, int cell) {
    const Tensor *map = job->features;
    int row = cell / job->width, column = cell % job->width;
    int first = column * map->w / job->width * map->c, end = (column + 1) * map->w / job->width * map->c;
    float *other = job->left_out;
    for (int image = 0; image < map->n; image++)
        for (int y = row * map->h / job->height; y < (row + 1) * map->h / job->height; y++)
            for (int i = first; i < end; i++, other++) {
                float *own = &job->values[((size_t)image * map->h + y) * map->w * map->c + i], value = *own;
                *own = *other;
                *other = value;
            }
}

// A change of all the scores alike would not change the answer, so their mean does not count.
static float fall_of_answer(const Explaining *job, int image) {
    int classes = job->scores->c, best = 0;
    const float *whole = job->whole_scores + (size_t)image * classes;
    const float *without = job->scores_without + (size_t)image * classes;
    float sum = 0;
    for (int i = 0; i < classes; i++) {
        best = whole[i] > whole[best] ? i : best;
        sum += whole[i] - without[i];
    }
    return fmaxf(whole[best] - without[best] - (classes > 1 ? sum / (float)classes : 0), 0);
}

static Outcome fill_cells(const Explaining *job, int count, HeatMap *const *maps) {
    const Engine *engine = job->runner->engine;
    const Plan *plan = &job->runner->plan;
    if (!engine->backend->begin_pass(engine->device, job->runner->program, &(Pass){.stepwise = true}, &(bool){0}))
        return OUTCOME_FAILED;
    Outcome outcome = run_forward(job->runner, 0, (int)(plan_tail(plan) - plan->nodes));
    if (outcome == OUTCOME_DONE)
        outcome = engine->backend->read_tensor(engine->device, job->features, job->values)
                      ? run_tail(job, job->whole_scores)
                      : OUTCOME_FAILED;
    for (int cell = 0; outcome == OUTCOME_DONE && cell < job->width * job->height; cell++) {
        swap_cell(job, cell);
        outcome = run_tail(job, job->scores_without);
        swap_cell(job, cell);
        for (int image = 0; image < count; image++)
            maps[image]->cells[cell] = fall_of_answer(job, image);
    }
    return outcome && engine->backend->end_pass(engine->device, job->runner->program) ? outcome : OUTCOME_FAILED;
}

Outcome explain_batch(Inference *inference, const ImageSize *sizes, int count, HeatMap *const *maps) {
    const Plan *plan = &inference->runner.plan;
    const Tensor *features = &plan_tail(plan)->in[0].value, *scores = &plan->nodes[plan->node_count - 1].in[0].value;
    size_t score_count = (size_t)scores->n * scores->c, floats = plan_tail_floats(plan);
    float *memory = allocate(floats + 2 * score_count, sizeof(float));
    if (!memory)
        return OUTCOME_FAILED;
    Explaining job = {&inference->runner,
                      features,
                      scores,
                      MIN(features->w, MOST_HEAT_SIDE),
                      MIN(features->h, MOST_HEAT_SIDE),
                      memory,
                      memory + features->n * image_floats(features),
                      memory + floats,
                      memory + floats + score_count};
    Outcome outcome = fill_cells(&job, count, maps);
    for (int image = 0; outcome == OUTCOME_DONE && image < count; image++) {
        HeatMap *map = maps[image];
        float most = 0;
        for (int cell = 0; cell < job.width * job.height; cell++)
            most = fmaxf(most, map->cells[cell]);
        for (int cell = 0; most > 0 && cell < job.width * job.height; cell++)
            map->cells[cell] /= most;
        map->width = job.width, map->height = job.height;
        map->box = box_on_image((Box){0.5f, 0.5f, 1, 1}, &inference->input, sizes[image]);
    }
    free(memory);
    return outcome;
}
