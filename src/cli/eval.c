#include "cli/cli.h"

#include <math.h>
#include <stdio.h>

static const Flag FLAGS[] = {
    {"save", "DIR", "write a page with pictures of the worst mistakes, and a CSV file with every answer", NULL}, {0}};

static TrainerStatus evaluate(Trainer *trainer, const Arguments *arguments) {
    const TrainerScore *score;
    const char *folder = flag_value(arguments, "save");
    if (trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK ||
        (folder ? trainer_save_evaluation(trainer, folder, &score) : trainer_evaluate(trainer, &score)) != TRAINER_OK)
        return TRAINER_ERROR;
    if (arguments->json) {
        cJSON *object = cJSON_CreateObject();
        add_score(object, score);
        return print_json(object);
    }
    char text[256];
    describe_score(score, text, sizeof text);
    print_class_table(score);
    printf("%s, on %lld images\n", text, (long long)score->images);
    if (isfinite(score->best_thresh))
        printf("--thresh %.3f gives the best F1, %.4f\n", score->best_thresh, score->best_f1);
    if (folder)
        printf("wrote %s/eval.html and %s/eval.csv\n", printable(folder), printable(folder));
    return TRAINER_OK;
}

const Command eval_command = {.name = "eval",
                              .words = "CFG WEIGHTS",
                              .summary = "Give accuracy or mAP on the validation images, in total and for each class",
                              .run = evaluate,
                              .options = "all top thresh nms " NETWORK_OPTIONS,
                              .flags = FLAGS};
