#include "report/announce.h"

#include "base/text.h"
#include "loader/augment.h"
#include "model/flop.h"

static void announce_layers(const Network *network) {
    note("layer  type            %-28s %15s %11s", "", "output", "parameters");
    for (int i = 0; i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        char details[128], shape[48], count[24] = "";
        layer_describe(layer, details, sizeof details);
        snprintf(shape, sizeof shape, "%dx%dx%d", layer->out.w, layer->out.h, layer->out.c);
        if (layer->learned_count > 0)
            snprintf(count, sizeof count, " %11zu", layer->learned_count);
        note("%5d  %-15s %-28s %15s%s", i, layer->type->name, details, shape, count);
    }
}

static void announce_network(const Network *network) {
    note("network   %d layers on %dx%dx%d, %zu parameters, %.3g GFLOP per image (forward)", network->layer_count,
         network->input.w, network->input.h, network->input.c, network->learned_count, network_flop(network) / 1e9);
}

static void announce_memory(const RunFacts *facts) {
    const MemoryPlan *memory = facts->memory;
    char text[512] = "";
    append_text(text, sizeof text, "%s of %s (%s)", format_bytes((double)memory->host).text,
                format_bytes((double)facts->budget->memory).text, facts->budget->memory_source);
    if (memory->full_cache > 0 && memory->cache > 0)
        append_text(text, sizeof text, ", and about %s to cache %s images",
                    format_bytes((double)MIN(memory->cache, memory->full_cache)).text,
                    memory->cache >= memory->full_cache ? "all the" : "some");
    else if (memory->full_cache > 0 && facts->budget->memory_unknown)
        append_text(text, sizeof text, "; pass the job's limit as --mem to let images be cached");
    if (memory->device > 0)
        append_text(text, sizeof text, "; on the GPU %s of %s", format_bytes((double)memory->device).text,
                    format_bytes((double)facts->engine->info.free_memory).text);
    note("memory    %s", text);
}

void announce_run(const RunFacts *facts, bool random_size, bool with_layers) {
    const Engine *engine = facts->engine;
    char text[256];
    note("device    %s: %s, %s", engine->name, engine->info.name, engine->info.libraries);
    if (engine->fallback_reason[0])
        note("          no GPU: %s", engine->fallback_reason);
    note("budget    %d thread%s for the loader, BLAS and OpenMP together, from %s", facts->budget->threads,
         facts->budget->threads == 1 ? "" : "s", facts->budget->source);
    if (with_layers)
        announce_layers(engine->network);
    announce_network(engine->network);
    describe_augmentation(facts->augmentation, engine->network->detector, text, sizeof text);
    note("data      %s", facts->data->description);
    note("augment   %s%s", text, random_size ? "; random input size" : "");
    announce_memory(facts);
    note("schedule  %s", facts->schedule);
    if (facts->max_batches > 0)
        note("          which is %.1f epochs",
             (double)facts->max_batches * facts->batch / split_size(facts->data->train));
    if (isfinite(facts->walltime))
        note("walltime  %s", format_duration(facts->walltime).text);
    note("files     %s*", facts->prefix);
}
