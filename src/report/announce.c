// What a run says before its first step.
#include "base/text.h"
#include "job/budget.h"
#include "report/reporter.h"

static void announce_layers(const Network *network) {
    double flop = 0;
    note("layer  type            %-28s %15s %11s", "", "output", "parameters");
    for (int i = 0; i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        char details[128], shape[48], count[24] = "";
        layer_describe(layer, details, sizeof details);
        snprintf(shape, sizeof shape, "%dx%dx%d", layer->out.w, layer->out.h, layer->out.c);
        if (layer_has_parameters(layer))
            snprintf(count, sizeof count, " %11zu",
                     layer->weight_count + (size_t)layer->out.c * (layer->operation.batch_norm ? 2 : 1));
        note("%5d  %-15s %-28s %15s%s", i, layer_name(layer), details, shape, count);
        flop += layer_flop(layer);
    }
    note("network   %d layers on %dx%dx%d, %zu parameters, %.3g GFLOP an image forward", network->layer_count,
         network->input.w, network->input.h, network->input.c, network->learned_count, flop / 1e9);
}

static void announce_memory(const Trainer *trainer, const Footprint *footprint) {
    char text[512] = "";
    append_text(text, sizeof text, "%s of %s (%s)", format_bytes((double)footprint->host).text,
                format_bytes((double)memory_limit(trainer)).text, memory_source(trainer));
    if (footprint->full_cache > 0 && footprint->cache > 0)
        append_text(text, sizeof text, ", and about %s to cache %s images",
                    format_bytes((double)MIN(footprint->cache, footprint->full_cache)).text,
                    footprint->cache >= footprint->full_cache ? "all the" : "some");
    else if (footprint->full_cache > 0 && grant()->memory_unknown)
        append_text(text, sizeof text, "; pass the job's limit as --mem to let images be cached");
    if (footprint->device > 0)
        append_text(text, sizeof text, "; on the GPU %s of %s", format_bytes((double)footprint->device).text,
                    format_bytes((double)trainer->engine.info.free_memory).text);
    note("memory    %s", text);
}

void announce_run(const Run *run) {
    const Trainer *trainer = run->trainer;
    const Engine *engine = &trainer->engine;
    char augmentation[256];
    note("device    %s: %s, %s", engine->name, engine->info.name, engine->info.libraries);
    if (engine->fallback_reason[0])
        note("          no GPU: %s", engine->fallback_reason);
    note("budget    %d thread%s for the loader, BLAS and OpenMP together, from %s", thread_budget(trainer),
         thread_budget(trainer) == 1 ? "" : "s", thread_source(trainer));
    announce_layers(trainer->network);
    describe_augmentation(&trainer->recipe.augmentation, trainer->network->detector, augmentation, sizeof augmentation);
    note("data      %s", run->data->description);
    note("augment   %s%s", augmentation, trainer->recipe.size_range > 0 ? "; random input size" : "");
    announce_memory(trainer, &run->stepper.footprint);
    note("schedule  %s", run->state.schedule);
    if (trainer->recipe.max_batches > 0)
        note("          which is %.1f epochs",
             (double)trainer->recipe.max_batches * trainer->recipe.batch / split_size(run->data->train));
    if (isfinite(run->walltime))
        note("walltime  %s", format_duration(run->walltime).text);
    note("files     %s", run_path(run, "*").text);
}
