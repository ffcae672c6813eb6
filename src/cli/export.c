#include "cli/cli.h"

#include <stdio.h>

static const Flag FLAGS[] = {
    {"out", "FILE.onnx", "the file to write (default: the name of the weights, ending in .onnx)", NULL},
    {"with-resize", NULL, "the model takes one uint8 picture of any size, and resizes it as `predict` does", NULL},
    {"data", "PATH", "take the class names from this data (default: the model's own)", "data"},
    {0}};

static TrainerStatus export_model(Trainer *trainer, const Arguments *arguments) {
    const char *path;
    bool with_resize = flag_value(arguments, "with-resize") != NULL;
    TrainerStatus status = trainer_set(trainer, "device", "cpu");
    if (status != TRAINER_OK || (status = load_model(trainer, arguments, NULL)) != TRAINER_OK)
        return status;
    if (trainer_export(trainer, flag_value(arguments, "out"), with_resize, &path) != TRAINER_OK)
        return TRAINER_ERROR;
    if (arguments->json) {
        cJSON *object = cJSON_CreateObject();
        json_add_string(object, "file", path);
        json_add_bool(object, "with_resize", with_resize);
        return print_json(object);
    }
    printf("wrote     %s\ninput     images: %s\n", printable(path),
           with_resize ? "one RGB picture of any size, uint8, H x W x C"
                       : "RGB from 0 to 1 at the network's size, float32, N x C x H x W");
    return TRAINER_OK;
}

const Command export_command = {.name = "export",
                                .words = "MODEL",
                                .more_words = 1,
                                .summary = "Write the model as ONNX, for other programs and devices",
                                .run = export_model,
                                .options = "set thresh nms threads mem",
                                .flags = FLAGS};
