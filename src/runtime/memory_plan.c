#include "runtime/memory_plan.h"

#include "base/text.h"
#include "dist/all_reduce.h"
#include "job/budget.h"

// The program, its libraries, the threads' stacks and OpenBLAS's buffers; for a GPU, CUDA's libraries too.
#define HOST_BASE_BYTES ((size_t)24 << 20)
#define THREAD_BYTES ((size_t)2 << 20)
#define GPU_LIBRARY_BYTES ((size_t)1536 << 20)

bool uses_state(const Recipe *recipe, State state) {
    return state == STATE_ENERGY ? recipe->adam : state != STATE_AVERAGE || recipe_averaging(recipe).last > 0;
}

// Adds the program itself, and the two copies of one layer that reading or saving weights takes.
static Footprint place(const Trainer *trainer, size_t on_device, size_t on_host) {
    on_host += HOST_BASE_BYTES + THREAD_BYTES * (size_t)thread_budget(trainer) +
               weights_staging_floats(trainer->network) * sizeof(float);
    if (trainer->engine.info.free_memory)
        return (Footprint){.host = on_host + GPU_LIBRARY_BYTES, .device = on_device};
    return (Footprint){.host = on_host + on_device};
}

static bool fits(const Trainer *trainer, Footprint need) {
    const Engine *engine = &trainer->engine;
    const char *cfg = config_path(trainer->network->config);
    if (need.device > engine->info.free_memory)
        return fail("%s: the network needs %s of GPU memory, and %s has %s free", cfg,
                    format_bytes((double)need.device).text, engine->info.name,
                    format_bytes((double)engine->info.free_memory).text);
    if (need.host > memory_limit(trainer))
        return fail("%s: the network needs %s of memory, and there is %s (%s)", cfg,
                    format_bytes((double)need.host).text, format_bytes((double)memory_limit(trainer)).text,
                    memory_source(trainer));
    return true;
}

bool check_inference_memory(const Trainer *trainer, const Inference *inference) {
    size_t on_device = trainer->network->parameter_count * sizeof(float) + runner_footprint(&inference->runner);
    return fits(trainer, place(trainer, on_device, inference_host_bytes(inference))) ||
           fail("%s; make width and height smaller, or get more memory", error_message());
}

// Validation runs inside the training plan's arena, and adds its floating-point batch and its outputs. Returns false
// where the batch cannot be planned, and then estimates from one image.
static bool training_need(Trainer *trainer, PlanRequest request, size_t data_need, bool validates, Footprint *need) {
    Runner runner;
    Inference validation = {0};
    int batch = request.batch;
    bool planned =
        runner_plan(&runner, &trainer->engine, request) && (!validates || inference_plan(&validation, trainer, batch));
    size_t on_device = planned ? runner_footprint(&runner) : 0,
           on_host = data_need + exchange_host_bytes(trainer->network);
    if (planned && validates) {
        Shape input = trainer->network->input;
        on_device = MAX(on_device, runner_footprint(&validation.runner));
        on_host += inference_host_bytes(&validation) + (size_t)batch * input.h * input.w * input.c * sizeof(float);
    }
    runner_free(&runner);
    inference_free(&validation);
    request.batch = 1;
    if (!planned && batch > 1 && runner_plan(&runner, &trainer->engine, request))
        on_device = runner.plan.arena_bytes * (size_t)batch;
    runner_free(&runner);
    for (State state = 0; state < STATE_COUNT; state++)
        on_device += uses_state(&trainer->recipe, state) ? trainer->network->parameter_count * sizeof(float) : 0;
    *need = place(trainer, on_device, on_host);
    return planned;
}

static bool suggest_subdivisions(Trainer *trainer, PlanRequest request, size_t data_need, bool validates) {
    char problem[ERROR_CAPACITY];
    snprintf(problem, sizeof problem, "%s", error_message());
    int images = trainer->recipe.batch;
    for (int subdivisions = trainer->recipe.subdivisions + 1; subdivisions <= images; subdivisions++) {
        if (images % subdivisions != 0)
            continue;
        Footprint need;
        Share share = share_of_batch(images, subdivisions);
        request.batch = share.count;
        if (share.stride >= ranks()->count && training_need(trainer, request, data_need, validates, &need) &&
            fits(trainer, need))
            return fail("%s; subdivisions=%d is the smallest that fits, in %s", problem, subdivisions,
                        format_bytes((double)(need.device ? need.device : need.host)).text);
    }
    return fail("%s; no subdivisions fits, so make the network smaller, or get more memory", problem);
}

bool measure_training(Trainer *trainer, PlanRequest training, const Data *data, const LoaderOptions *loader,
                      bool enforce, Footprint *footprint) {
    size_t data_need =
        data ? data_bytes(data) + loader_working_bytes(data->train, loader, true, thread_budget(trainer)) : 0;
    bool validates = data && data->valid;
    if (validates) // It has a loader of its own, which decodes at full size.
        data_need += loader_working_bytes(data->valid, loader, false, thread_budget(trainer));
    bool planned = training_need(trainer, training, data_need, validates, footprint);
    if (!config_ok(trainer->network->config))
        return false;
    char past_limit[ERROR_CAPACITY] = "";
    if (!planned)
        snprintf(past_limit, sizeof past_limit, "%s\n", error_message());
    bool short_of_memory = enforce && !fits(trainer, *footprint);
    if (short_of_memory)
        error_set("%s%s", past_limit, error_message());
    if (short_of_memory || !planned)
        return suggest_subdivisions(trainer, training, data_need, validates);
    // Half of what is spare, which leaves room for the page cache and for other programs. A job that cannot learn its
    // limit is killed for passing it, so that takes nothing.
    bool limit_known = trainer->options.memory || !grant()->memory_unknown;
    size_t spare = limit_known && memory_limit(trainer) > footprint->host ? memory_limit(trainer) - footprint->host : 0;
    footprint->full_cache = data ? loader_full_cache_bytes(data->train, loader) : 0;
    footprint->cache = spare / 2;
    return true;
}
