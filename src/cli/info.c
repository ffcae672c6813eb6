#include "cli/cli.h"

#include "base/text.h"
#include "job/other_gpus.h"
#include "job/topology.h"

static TrainerStatus print_info_json(const TrainerInfo *info, const Strings *unused) {
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "version", trainer_version());
    json_add_number(object, "threads", info->threads);
    json_add_string(object, "threads_source", info->threads_source);
    json_add_number(object, "allocation", info->allocation);
    Topology topology = read_topology("");
    json_add_number(object, "cpus", topology.cpus);
    json_add_number(object, "physical_cores", topology.cores);
    json_add(object, "scheduler", info->scheduler ? cJSON_CreateString(info->scheduler) : cJSON_CreateNull());
    json_add_number(object, "memory_mib", (double)(info->memory_bytes >> 20));
    json_add_string(object, "memory_source", info->memory_source);
    json_add_string(object, "device", info->device);
    json_add_string(object, "device_name", info->device_name);
    json_add_string(object, "fallback_reason", info->fallback_reason);
    json_add_string(object, "libraries", info->libraries);
    json_add_string(object, "isa", info->isa);
    cJSON *gpus = json_add_array(object, "unused_gpus");
    for (int i = 0; i < unused->count; i++)
        json_add_string(gpus, NULL, strings_at(unused, i));
    return print_json(object);
}

static TrainerStatus print_info(const TrainerInfo *info, const Strings *unused) {
    printf("trainer   %s\ndevice    %s: %s\n", trainer_version(), info->device, info->device_name);
    if (info->fallback_reason[0])
        printf("          no GPU: %s\n", printable(info->fallback_reason));
    for (int i = 0; i < unused->count; i++)
        printf("          %s is not used: trainer trains only on the CPU and on NVIDIA GPUs\n",
               printable(strings_at(unused, i)));
    printf("libraries %s\n", info->libraries);
    printf("budget    %d thread%s, from %s\n", info->threads, info->threads == 1 ? "" : "s", info->threads_source);
    printf("  OpenMP  one team of %d, the main thread included; no other team is ever started\n", info->threads);
    printf("  loader  no threads of its own: images are read, decoded and augmented as tasks of that team\n");
    printf("  BLAS    no threads of its own: each call runs on 1 thread, inside a task of that team\n");
    printf("granted   %d core%s%s%s\n", info->allocation, info->allocation == 1 ? "" : "s",
           info->scheduler ? ", in a job of " : ", outside any job", info->scheduler ? info->scheduler : "");
    Topology topology = read_topology("");
    printf("hardware  this process may run on %d CPU%s, on %d physical core%s%s\n", topology.cpus,
           topology.cpus == 1 ? "" : "s", topology.cores, topology.cores == 1 ? "" : "s",
           topology.cores < topology.cpus ? "; the others are hyperthreads, which add little speed" : "");
    printf("memory    %s, from %s\n", format_bytes((double)info->memory_bytes).text, info->memory_source);
    return TRAINER_OK;
}

static TrainerStatus show_info(Trainer *trainer, const Arguments *arguments) {
    const TrainerInfo *info;
    Strings unused = {0};
    TrainerStatus status = TRAINER_ERROR;
    if (trainer_info(trainer, &info) == TRAINER_OK && list_other_gpus("", &unused))
        status = (arguments->json ? print_info_json : print_info)(info, &unused);
    strings_free(&unused);
    return status;
}

const Command info_command = {.name = "info",
                              .words = "",
                              .summary = "Show the device, the libraries, and the budget with its source",
                              .run = show_info,
                              .options = DEVICE_OPTIONS};
