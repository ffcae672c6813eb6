#include "cli/cli.h"

#include "base/text.h"

static const Flag FLAGS[] = {{"data", "PATH", "load real images too (default: random data)", false},
                             {"steps", "N", "how many steps to time (default: about two seconds' worth)", false},
                             {"layers", NULL, "also give each layer's forward and backward time", false},
                             {0}};

static TrainerStatus bench(Trainer *trainer, const Arguments *arguments) {
    const TrainerInfo *device;
    const TrainerTiming *timing;
    if (trainer_load(trainer, arguments->words[0], NULL) != TRAINER_OK || trainer_info(trainer, &device) != TRAINER_OK)
        return TRAINER_ERROR;
    TrainerInfo info = *device;
    if (trainer_bench(trainer, &timing) != TRAINER_OK)
        return TRAINER_ERROR;
    if (arguments->json) {
        cJSON *rows = cJSON_CreateArray(), *row = cJSON_CreateObject();
        cJSON_AddStringToObject(row, "device", info.device);
        cJSON_AddNumberToObject(row, "threads", timing->threads);
        add_figure(row, "images_per_second", timing->images_per_second);
        add_figure(row, "peak_rss_mib", (double)timing->peak_resident_bytes / (1 << 20));
        add_figure(row, "cores_used", timing->cores_used);
        cJSON_AddItemToArray(rows, row);
        return print_json(rows);
    }
    for (int i = 0; i < timing->layer_count; i++) {
        const TrainerLayerTiming *layer = &timing->layers[i];
        printf("%4d %9.2f ms %9.2f ms %7.1f GFLOP/s  %s\n", layer->index, 1e3 * layer->forward_seconds,
               1e3 * layer->backward_seconds, layer->flop / (layer->forward_seconds + layer->backward_seconds) / 1e9,
               layer->description);
    }
    printf("%s, %d threads: %.1f images/s, %.2f ms a step, %.1f GFLOP/s, %.2f cores, %s\n", info.device,
           timing->threads, timing->images_per_second, 1e3 * timing->step_seconds, timing->flop_per_second / 1e9,
           timing->cores_used, format_bytes((double)timing->peak_resident_bytes).text);
    return TRAINER_OK;
}

const Command bench_command = {.name = "bench",
                               .words = "CFG",
                               .summary = "Time training steps",
                               .least_words = 1,
                               .most_words = 1,
                               .flags = {FLAGS, NETWORK_FLAGS, DEVICE_FLAGS},
                               .run = bench};
