#include "cli/cli.h"

#include "base/string_list.h"
#include "base/text.h"

#include <math.h>

static const Flag FLAGS[] = {{"preview", "FILE.png", "draw an augmented batch with its labels", NULL}, {0}};

static TrainerStatus print_check_json(const TrainerCheck *check, const TrainerInfo *info) {
    cJSON *object = cJSON_CreateObject();
    cJSON *faults = json_add_array(object, "faults"), *classes = json_add_array(object, "classes");
    for (int i = 0; i < check->fault_count; i++)
        json_add_string(faults, NULL, check->faults[i]);
    for (int i = 0; i < check->class_count; i++) {
        cJSON *row = json_add_object(classes, NULL);
        json_add_string(row, "name", check->classes[i].name);
        json_add_number(row, "training", check->classes[i].training);
        json_add_number(row, "validation", check->classes[i].validation);
    }
    cJSON *copies = json_add_array(object, "copies");
    for (const TrainerCopies *group = check->copies; group && group < check->copies + check->copies_count; group++) {
        cJSON *row = json_add_object(copies, NULL);
        json_add(row, "files", cJSON_CreateStringArray(group->files, group->file_count));
        json_add_bool(row, "across_split", group->across_split);
        json_add_bool(row, "different_labels", group->different_labels);
    }
    json_add_number(object, "training_images", check->training_images);
    json_add_number(object, "validation_images", check->validation_images);
    json_add_figure(object, "memory_mib", (double)check->memory_bytes / (1 << 20));
    json_add_figure(object, "cache_mib", (double)check->cache_bytes / (1 << 20));
    json_add_figure(object, "gpu_mib", (double)check->gpu_bytes / (1 << 20));
    json_add(object, "gpu_error",
             isfinite(check->gpu_error) ? cJSON_CreateNumber(check->gpu_error) : cJSON_CreateNull());
    json_add_bool(object, "graph_replayed", check->graph_replayed);
    json_add_figure(object, "images_per_second", check->images_per_second);
    json_add_figure(object, "run_seconds", check->run_seconds > 0 ? check->run_seconds : NAN);
    json_add_string(object, "device", info->device);
    json_add_number(object, "threads", info->threads);
    return print_json(object);
}

static void print_copies(const TrainerCheck *check, FILE *stream) {
    int across = 0, different = 0;
    console_clear();
    for (const TrainerCopies *group = check->copies; group && group < check->copies + check->copies_count; group++) {
        for (int i = 1; i < group->file_count; i++) {
            fprintf(stream, "copy      %s is the same as ", printable(group->files[i]));
            fprintf(stream, "%s%s%s\n", printable(group->files[0]), group->across_split ? "; across the split" : "",
                    group->different_labels ? "; with different labels" : "");
        }
        across += group->across_split;
        different += group->different_labels;
    }
    if (across > 0)
        warn("pictures with copies on two sides of the split: %d. The scores will be too high; keep each on one side",
             across);
    if (different > 0)
        warn("pictures whose copies have different labels: %d. Correct the wrong labels", different);
}

static void print_check(const TrainerCheck *check, const TrainerInfo *info) {
    console_clear();
    if (check->class_count > 0) {
        printf("data      %lld training and %lld validation images, with these %s:\n%10s %10s  class\n",
               (long long)check->training_images, (long long)check->validation_images,
               check->detector ? "boxes" : "classes", "training", "validation");
    }
    for (const TrainerClassCount *row = check->classes; row && row < check->classes + check->class_count; row++)
        printf("%10lld %10lld  %s%s\n", (long long)row->training, (long long)row->validation, printable(row->name),
               row->training == 0 ? "  (nothing to learn from)" : "");
    if (check->memory_bytes > 0) {
        printf("memory    %s", format_bytes((double)check->memory_bytes).text);
        if (check->cache_bytes > 0)
            printf(", and %s more would cache every image", format_bytes((double)check->cache_bytes).text);
        if (check->gpu_bytes > 0)
            printf("; %s on the GPU", format_bytes((double)check->gpu_bytes).text);
        putchar('\n');
    }
    if (isfinite(check->gpu_error))
        printf("GPU       compared with the CPU layer by layer: the worst error is %.2g\n", check->gpu_error);
    if (isfinite(check->images_per_second))
        printf("speed     %.*f images/s on %s (%s) with %d thread%s\n", check->images_per_second < 100,
               check->images_per_second, info->device, info->device_name, info->threads, info->threads == 1 ? "" : "s");
    if (check->run_seconds > 0)
        printf("time      about %s for all the steps, without validation\n", format_duration(check->run_seconds).text);
    for (int i = 0; i < check->fault_count; i++)
        fprintf(stderr, "fault     %s\n", printable(check->faults[i]));
    if (check->fault_count == 0)
        puts("result    no faults");
}

static TrainerStatus check(Trainer *trainer, const Arguments *arguments) {
    const TrainerInfo *device;
    const TrainerCheck *result;
    if (trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK ||
        trainer_info(trainer, &device) != TRAINER_OK)
        return TRAINER_ERROR;
    TrainerInfo info = *device;
    Strings said = {0}; // The check goes over the labels and the weights twice.
    trainer_listen(console_message_once, console_progress, &said);
    TrainerStatus status = trainer_check(trainer, flag_value(arguments, "preview"), &result);
    trainer_listen(console_message, console_progress, NULL);
    strings_free(&said);
    if (status == TRAINER_OK)
        print_copies(result, arguments->json ? stderr : stdout);
    if (status != TRAINER_OK || (arguments->json && print_check_json(result, &info) != TRAINER_OK))
        return TRAINER_ERROR;
    if (!arguments->json)
        print_check(result, &info);
    if (result->fault_count == 0)
        return TRAINER_OK;
    error_set("found %d fault%s; fix %s and check again", result->fault_count, result->fault_count == 1 ? "" : "s",
              result->fault_count == 1 ? "it" : "them");
    return TRAINER_ERROR;
}

const Command check_command = {
    .name = "check",
    .words = "CFG [WEIGHTS]",
    .summary = "Check the cfg, every image and label, and the memory, before you train",
    .run = check,
    .options = TRAINING_OPTIONS,
    .flags = FLAGS,
    .notes_to_stdout = true,
};
