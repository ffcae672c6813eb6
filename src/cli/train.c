#include "cli/cli.h"

#include "base/text.h"

const Flag TRAINING_FLAGS[] = {
    {"out", "DIR", "the folder for the run's files (default: backup in the .data file, else backup/)", false},
    {"fresh", NULL, "start over, although the folder holds a checkpoint", false},
    {"walltime", "HH:MM:SS", "save and stop before this much time has passed (default: the job's limit)", false},
    {"checkpoint-every", "SECONDS", "the most work that a kill can lose (default: 300)", false},
    {"keep-every", "STEPS", "also keep <base>_<step>.weights", false},
    {"validate-every", "STEPS", "0 for never (default: each epoch, and at least 100 steps apart)", false},
    {"patience", "N", "finish after N validations without a better score", false},
    {"trace", "FILE", "write a timeline of the first steps, for Perfetto", false},
    {0}};

static TrainerStatus print_run_json(const TrainerRun *run, const TrainerInfo *info, bool finished) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddNumberToObject(object, "steps", (double)run->steps);
    cJSON_AddNumberToObject(object, "steps_trained", (double)run->steps_trained);
    cJSON_AddBoolToObject(object, "finished", finished);
    add_figure(object, "loss", run->loss);
    add_figure(object, "seconds", run->seconds);
    add_figure(object, "images_per_second", run->images_per_second);
    add_figure(object, "cores_used", run->cores_used);
    cJSON_AddNumberToObject(object, "threads", info->threads);
    if (run->ranks > 0)
        cJSON_AddNumberToObject(object, "ranks", run->ranks);
    cJSON_AddStringToObject(object, "device", info->device);
    cJSON_AddStringToObject(object, "weights", run->weights);
    cJSON_AddStringToObject(object, "bottleneck", run->bottleneck);
    cJSON_AddStringToObject(object, "verdict", run->verdict);
    cJSON *split = cJSON_AddObjectToObject(object, "split");
    for (int i = 0; i < COUNT_OF(run->split) && run->split[i].name; i++)
        add_figure(split, run->split[i].name, run->split[i].seconds);
    if (run->score) {
        add_score(object, run->score);
        cJSON_AddNumberToObject(object, "score_step", (double)run->score_step);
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
        char text[256];
        describe_score(run->score, text, sizeof text);
        append_text(text, sizeof text, ", on %lld images", (long long)run->score->images);
        if (run->score_step != run->steps)
            append_text(text, sizeof text, ", as of step %lld", (long long)run->score_step);
        printf("score     %s\n", text);
    }
    printf("weights   %s\n", printable(run->weights));
}

static TrainerStatus train(Trainer *trainer, const Arguments *arguments) {
    const TrainerInfo *device;
    const TrainerRun *run;
    TrainerStatus status = stop_on_signals();
    if (status != TRAINER_OK ||
        (status = trainer_load(trainer, arguments->words[0], arguments->words[1])) != TRAINER_OK ||
        (status = trainer_info(trainer, &device)) != TRAINER_OK)
        return status;
    TrainerInfo info = *device;
    status = trainer_train(trainer, &run);
    if (status != TRAINER_OK && status != TRAINER_STOPPED)
        return status;
    if (!arguments->json)
        print_run(run, &info);
    return arguments->json && print_run_json(run, &info, status == TRAINER_OK) != TRAINER_OK ? TRAINER_ERROR : status;
}

const Command train_command = {.name = "train",
                               .words = "CFG [WEIGHTS]",
                               .summary = "Train, fine-tune or resume",
                               .least_words = 1,
                               .most_words = 2,
                               .flags = {NETWORK_FLAGS, TRAINING_FLAGS, DEVICE_FLAGS},
                               .notes_to_stdout = true,
                               .run = train};
