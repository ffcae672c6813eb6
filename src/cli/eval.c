#include "cli/cli.h"

#include <stdio.h>

static TrainerStatus evaluate(Trainer *trainer, const Arguments *arguments) {
    const TrainerScore *score;
    if (trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK ||
        trainer_evaluate(trainer, &score) != TRAINER_OK)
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
    return TRAINER_OK;
}

const Command eval_command = {.name = "eval",
                              .words = "CFG WEIGHTS",
                              .summary = "Give accuracy or mAP on the validation images, in total and for each class",
                              .run = evaluate,
                              .options = "top thresh " NETWORK_OPTIONS};
