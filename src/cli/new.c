#include "cli/cli.h"

#include "base/string_list.h"
#include "cli/shell.h"

static const Flag FLAGS[] = {
    {"data", "PATH", "a folder of images, with a folder for each class or with label files; or a .data file", "data"},
    {"from", "NAME|CFG|MODEL",
     "efficientnet-b0, resnet18, resnet50, mobilenetv2, yolox-nano, scratch, or a cfg or a model of your own (default: "
     "efficientnet-b0, or yolox-nano for boxes)",
     NULL},
    {"weights", "FILE",
     "a .weights, .safetensors or .onnx file for that network (default: a named network's, downloaded once)", NULL},
    {"epochs", "N", "use each training image N times (default: chosen from the data)", "epochs"},
    {0}};

static TrainerStatus print_project_json(const TrainerProject *project) {
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "cfg", project->cfg);
    json_add_string(object, "data", project->data);
    json_add_string(object, "weights", project->weights);
    json_add_bool(object, "detector", project->detector);
    json_add_number(object, "classes", project->classes);
    json_add_number(object, "classes_kept", project->classes_kept);
    json_add_number(object, "layers_kept", project->layers_kept);
    json_add_number(object, "layers_new", project->layers_new);
    json_add_number(object, "training_images", project->training_images);
    json_add_number(object, "validation_images", project->validation_images);
    json_add_number(object, "width", project->width);
    json_add_number(object, "height", project->height);
    json_add_number(object, "batch", project->batch);
    json_add_number(object, "steps", project->steps);
    json_add_figure(object, "epochs", project->epochs);
    json_add_figure(object, "learning_rate", project->learning_rate);
    return print_json(object);
}

static TrainerStatus create(Trainer *trainer, const Arguments *arguments) {
    const TrainerProject *project;
    Strings said = {0}; // The data and the cfg are each read more than once.
    trainer_listen(console_message_once, console_progress, &said);
    TrainerStatus status = trainer_new_project(trainer, arguments->words[0], flag_value(arguments, "from"),
                                               flag_value(arguments, "weights"), &project);
    trainer_listen(console_message, console_progress, NULL);
    strings_free(&said);
    if (status != TRAINER_OK)
        return status;
    if (arguments->json)
        return print_project_json(project);
    print_next_command((const char *[]){"train", project->cfg, NULL});
    return TRAINER_OK;
}

const Command new_command = {.name = "new",
                             .words = "OUT.cfg",
                             .required = "--data PATH",
                             .summary = "Write a cfg that fits your data, with pretrained weights to start from",
                             .run = create,
                             .options = "size seed threads",
                             .flags = FLAGS,
                             .notes_to_stdout = true};
