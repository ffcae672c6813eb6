#include "cli/cli.h"

#include "base/text.h"
#include "cli/shell.h"

static const Flag FLAGS[] = {{"layers", NULL, "print the table of layers", "layers"}, {0}};

static void add_folds(cJSON *object, const TrainerRun *run) {
    json_add(object, "scores", cJSON_CreateDoubleArray(run->fold_scores, run->fold_count));
    json_add_figure(object, "mean", run->fold_mean);
    json_add_figure(object, "spread", run->fold_spread);
    json_add_interval(object, "interval", run->fold_interval);
    json_add_string(object, "page", run->suspects_page);
    json_add_string(object, "suspects", run->suspects_table);
}

static TrainerStatus print_run_json(const TrainerRun *run, const TrainerInfo *info, bool finished) {
    cJSON *object = cJSON_CreateObject();
    json_add_number(object, "steps", run->steps);
    json_add_number(object, "steps_trained", run->steps_trained);
    json_add_bool(object, "finished", finished);
    json_add_figure(object, "loss", run->loss);
    json_add_figure(object, "seconds", run->seconds);
    json_add_figure(object, "images_per_second", run->images_per_second);
    json_add_figure(object, "cores_used", run->cores_used);
    json_add_number(object, "threads", info->threads);
    if (run->ranks > 0)
        json_add_number(object, "ranks", run->ranks);
    json_add_string(object, "device", info->device);
    json_add_string(object, "weights", run->weights);
    if (run->best_weights) {
        json_add_string(object, "best_weights", run->best_weights);
        json_add_number(object, "best_step", run->best_step);
        json_add_figure(object, "best_score", run->best_score);
    }
    if (run->model)
        json_add_string(object, "model", run->model);
    if (run->fold_count > 0)
        add_folds(json_add_object(object, "folds"), run);
    json_add_string(object, "bottleneck", run->bottleneck);
    json_add_string(object, "verdict", run->verdict);
    json_add_string(object, "learning", run->learning);
    json_add_string(object, "learning_verdict", run->learning_verdict);
    cJSON *split = json_add_object(object, "split");
    for (int i = 0; i < COUNT_OF(run->split) && run->split[i].name; i++)
        json_add_figure(split, run->split[i].name, run->split[i].seconds);
    if (run->score) {
        add_score(object, run->score);
        json_add_number(object, "score_step", run->score_step);
    }
    return print_json(object);
}

static void print_run(const TrainerRun *run, const TrainerInfo *info) {
    console_clear();
    if (run->steps_trained > 0)
        printf("trained   %lld steps in %s: %.*f images/s on %.2f of %d cores\n", (long long)run->steps_trained,
               format_duration(run->seconds).text, run->images_per_second < 100, run->images_per_second,
               run->cores_used, info->threads);
    printf("result    step %lld, training loss %.4f\n", (long long)run->steps, run->loss);
    if (run->score) {
        fputs("score     ", stdout);
        print_headline(run->score);
        printf(run->score_step != run->steps ? ", as of step %lld\n" : "\n", (long long)run->score_step);
    }
    printf("weights   %s\n", printable(run->weights));
}

static void print_best(const TrainerRun *run, bool finished) {
    if (run->best_weights)
        printf("best      %s, from step %lld, with %s %.4f\n", printable(run->best_weights), (long long)run->best_step,
               run->score->detector ? "mAP@0.5" : "top-1", run->best_score);
    if (run->model)
        printf("model     %s\n", printable(run->model));
    if (run->fold_count > 0)
        printf("folds     the mean of %d is %.4f (95%% interval %.4f to %.4f), with a spread of %.4f\nsuspects  %s and "
               "%s\n",
               run->fold_count, run->fold_mean, run->fold_interval[0], run->fold_interval[1], run->fold_spread,
               printable(run->suspects_page), printable(run->suspects_table));
    if (finished && run->model)
        print_next_command((const char *[]){"predict", run->model, "IMAGE", NULL});
}

static TrainerStatus train(Trainer *trainer, const Arguments *arguments) {
    const TrainerInfo *device;
    const TrainerRun *run;
    if (stop_on_signals() != TRAINER_OK ||
        trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK)
        return TRAINER_ERROR;
    if (trainer_info(trainer, &device) != TRAINER_OK)
        return TRAINER_ERROR;
    TrainerInfo info = *device;
    TrainerStatus status = trainer_train(trainer, &run);
    if (status != TRAINER_OK && status != TRAINER_STOPPED)
        return status;
    if (arguments->json)
        return print_run_json(run, &info, status == TRAINER_OK) == TRAINER_OK ? status : TRAINER_ERROR;
    print_run(run, &info);
    print_best(run, status == TRAINER_OK);
    return status;
}

const Command train_command = {.name = "train",
                               .words = "CFG [WEIGHTS]",
                               .summary = "Train, fine-tune or resume",
                               .run = train,
                               .options = TRAINING_OPTIONS,
                               .flags = FLAGS,
                               .notes_to_stdout = true};
