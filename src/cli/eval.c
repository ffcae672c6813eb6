#include "cli/cli.h"

#include <math.h>
#include <stdio.h>

static const Flag FLAGS[] = {
    {"save", "DIR", "write a page with pictures of the worst mistakes, and a CSV file with every answer", NULL}, {0}};

static TrainerStatus evaluate(Trainer *trainer, const Arguments *arguments) {
    const TrainerScore *score;
    const char *folder = flag_value(arguments, "save");
    TrainerStatus status = load_model(trainer, arguments, NULL);
    if (status != TRAINER_OK)
        return status;
    if ((folder ? trainer_save_evaluation(trainer, folder, &score) : trainer_evaluate(trainer, &score)) != TRAINER_OK)
        return TRAINER_ERROR;
    if (arguments->json) {
        cJSON *object = cJSON_CreateObject();
        add_score(object, score);
        return print_json(object);
    }
    print_class_table(score);
    print_headline(score);
    putchar('\n');
    if (!score->detector)
        printf("balanced accuracy %.4f, macro F1 %.4f\n", score->balanced_accuracy, score->macro_f1);
    if (isfinite(score->best_thresh))
        printf("--thresh %.3f gives the best F1, %.4f\n", score->best_thresh, score->best_f1);
    if (folder)
        printf("wrote %s/eval.html and %s/eval.csv\n", printable(folder), printable(folder));
    return TRAINER_OK;
}

const Command eval_command = {.name = "eval",
                              .words = "MODEL",
                              .more_words = 1,
                              .summary = "Give accuracy or mAP on the validation images, in total and for each class",
                              .run = evaluate,
                              .options = "split all top thresh nms points tile " NETWORK_OPTIONS,
                              .flags = FLAGS};
