#include "runtime/memory_plan.h"

#include "base/text.h"

// The program, its libraries, the threads' stacks and OpenBLAS's buffers.
#define HOST_BASE_BYTES ((size_t)24 << 20)
#define THREAD_BYTES ((size_t)2 << 20)

static size_t device_bytes(const Runner *runner) {
    return runner->engine->backend->footprint(runner->engine->device, &runner->plan);
}

// Adds the program itself, and the two copies of one layer that reading or saving weights takes.
static MemoryPlan place(const Engine *engine, const Budget *budget, size_t on_device, size_t on_host) {
    on_host += HOST_BASE_BYTES + THREAD_BYTES * (size_t)budget->threads + engine->info.library_bytes;
    on_host += weights_staging_floats(engine->network) * sizeof(float);
    if (engine->info.free_memory)
        return (MemoryPlan){.host = on_host, .device = on_device};
    return (MemoryPlan){.host = on_host + on_device};
}

static bool fits(const Engine *engine, const Budget *budget, MemoryPlan need) {
    const char *cfg = config_path(engine->network->config);
    if (need.device > engine->info.free_memory)
        return fail("%s: the network needs %s of GPU memory, and %s has %s free", cfg,
                    format_bytes((double)need.device).text, engine->info.name,
                    format_bytes((double)engine->info.free_memory).text);
    if (need.host > budget->memory)
        return fail("%s: the network needs %s of memory, and there is %s (%s)", cfg,
                    format_bytes((double)need.host).text, format_bytes((double)budget->memory).text,
                    budget->memory_source);
    return true;
}

bool check_inference_memory(const Runner *runner, const Budget *budget) {
    const Engine *engine = runner->engine;
    size_t on_device = engine->network->parameter_count * sizeof(float) + device_bytes(runner);
    MemoryPlan need = place(engine, budget, on_device, plan_output_floats(&runner->plan) * sizeof(float));
    return fits(engine, budget, need) || fail("%s; make width and height smaller, or get more memory", error_message());
}

// Validation runs inside the training plan's arena, and adds its floating-point batch and its outputs. Returns false
// where the batch cannot be planned, and then estimates from one image.
static bool estimate(const TrainingNeeds *needs, MemoryPlan *memory) {
    Engine *engine = needs->engine;
    PlanRequest request = needs->largest;
    Runner training, validation = {0};
    int batch = request.batch;
    bool validates = needs->data && needs->data->valid;
    bool planned = runner_plan(&training, engine, request);
    if (planned && validates)
        planned = runner_plan(&validation, engine, (PlanRequest){.batch = batch});
    size_t on_device = planned ? device_bytes(&training) : 0, on_host = needs->other_bytes;
    if (planned && validates) {
        Shape input = engine->network->input;
        on_device = MAX(on_device, device_bytes(&validation));
        on_host += (plan_output_floats(&validation.plan) + (size_t)batch * input.h * input.w * input.c) * sizeof(float);
    }
    runner_free(&training);
    runner_free(&validation);
    request.batch = 1;
    if (!planned && batch > 1 && runner_plan(&training, engine, request))
        on_device = training.plan.arena_bytes * (size_t)batch;
    runner_free(&training);
    on_device += (size_t)needs->state_arrays * engine->network->parameter_count * sizeof(float);
    *memory = place(engine, needs->budget, on_device, on_host);
    return planned;
}

static bool suggest_subdivisions(TrainingNeeds needs) {
    char problem[ERROR_CAPACITY];
    snprintf(problem, sizeof problem, "%s", error_message());
    for (int subdivisions = needs.subdivisions + 1; subdivisions <= needs.batch; subdivisions++) {
        MemoryPlan need;
        needs.largest.batch = needs.batch % subdivisions == 0 ? needs.pass_images(needs.batch, subdivisions) : 0;
        if (needs.largest.batch > 0 && estimate(&needs, &need) && fits(needs.engine, needs.budget, need))
            return fail("%s; subdivisions=%d is the smallest that fits, in %s", problem, subdivisions,
                        format_bytes((double)(need.device ? need.device : need.host)).text);
    }
    return fail("%s; no value of subdivisions fits, so make the network smaller, or get more memory", problem);
}

bool plan_training_memory(TrainingNeeds needs, bool enforce, MemoryPlan *memory) {
    const Budget *budget = needs.budget;
    const Data *data = needs.data;
    if (data)
        needs.other_bytes += data_bytes(data) + loader_working_bytes(data->train, needs.loader, true, budget->threads);
    if (data && data->valid) // It has a loader of its own, which decodes at full size.
        needs.other_bytes += loader_working_bytes(data->valid, needs.loader, false, budget->threads);
    bool planned = estimate(&needs, memory);
    if (!config_ok(needs.engine->network->config))
        return false;
    char past_limit[ERROR_CAPACITY] = "";
    if (!planned)
        snprintf(past_limit, sizeof past_limit, "%s\n", error_message());
    bool short_of_memory = enforce && !fits(needs.engine, budget, *memory);
    if (short_of_memory)
        error_set("%s%s", past_limit, error_message());
    if (short_of_memory || !planned)
        return suggest_subdivisions(needs);
    // Half of what is spare, which leaves room for the page cache and for other programs. A job that cannot learn its
    // limit is killed for passing it, so that takes nothing.
    bool has_spare = !budget->memory_unknown && budget->memory > memory->host;
    memory->cache = has_spare ? (budget->memory - memory->host) / 2 : 0;
    memory->full_cache = data ? loader_full_cache_bytes(data->train, needs.loader) : 0;
    return true;
}
