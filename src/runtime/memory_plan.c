#include "runtime/memory_plan.h"

#include "base/team.h"
#include "base/text.h"
#include "model/tail.h"

// The program and its libraries; and what a thread touches of its stack and of OpenBLAS's buffer.
#define HOST_BASE_BYTES ((size_t)20 << 20)
#define THREAD_BYTES ((size_t)2 << 20)
// Large blocks are aligned to 2 MiB, and there are about a dozen.
#define MOST_ALIGNMENT_BYTES ((size_t)24 << 20)

bool add_data_needs(HostNeeds *needs, const Data *data, const LoaderOptions *options) {
    needs->bytes += data_bytes(data);
    needs->opening_bytes = data->opening_bytes;
    needs->thread_bytes += data->train ? loader_thread_bytes(options) : 0;
    return (!data->train || loader_measure(data->train, options, true, &needs->bytes, &needs->decoding)) &&
           (!data->valid || loader_measure(data->valid, options, false, &needs->bytes, &needs->decoding));
}

static size_t address_bytes(const Runner *runner, size_t spare) {
    const Engine *engine = runner->engine;
    return engine->backend->address_bytes ? engine->backend->address_bytes(engine->device, &runner->plan, spare) : 0;
}

// Each thread has an ordinary image, and one of them may have the largest.
static size_t decoding_bytes(const DecodingNeeds *needs) {
    return (size_t)team_size() * needs->ordinary + needs->largest;
}

// Adds the program itself, and the two copies of one layer that reading or saving weights takes.
static MemoryPlan place(const Engine *engine, const HostNeeds *host, size_t on_device, size_t on_host) {
    size_t threads = (size_t)team_size(), base = HOST_BASE_BYTES + THREAD_BYTES * threads + engine->info.library_bytes;
    on_host += host->bytes + threads * host->thread_bytes + decoding_bytes(&host->decoding);
    on_host += weights_staging_floats(engine->network) * sizeof(float);
    size_t weights = engine->info.free_memory ? 0 : engine->network->parameter_count * sizeof(float);
    if (engine->info.free_memory)
        return (MemoryPlan){.host = base + MAX(on_host, host->opening_bytes), .device = on_device};
    return (MemoryPlan){.host = base + MAX(on_host + on_device, host->opening_bytes + weights),
                        .untouched = MIN(on_device, MOST_ALIGNMENT_BYTES)};
}

static bool fits(const Engine *engine, const Budget *budget, const HostNeeds *host, MemoryPlan need) {
    const char *cfg = config_path(engine->network->config);
    double address_space = address_space_for_use();
    if (need.device > engine->info.free_memory)
        return fail("%s: the network needs %s of GPU memory, and %s has %s free", cfg,
                    format_bytes((double)need.device).text, engine->info.name,
                    format_bytes((double)engine->info.free_memory).text);
    if (need.host > budget->memory)
        error_set("%s: the network needs %s of memory, and there is %s (%s)", cfg, format_bytes((double)need.host).text,
                  format_bytes((double)budget->memory).text, budget->memory_source);
    else if ((double)(need.host + need.untouched) > address_space)
        error_set("%s: the network needs %s of address space, and the limit on that (ulimit -d or -v, or Torque's mem) "
                  "leaves %s beside the threads' stacks",
                  cfg, format_bytes((double)(need.host + need.untouched)).text,
                  format_bytes(fmax(address_space, 0)).text);
    else
        return true;
    size_t decoding = decoding_bytes(&host->decoding);
    if (decoding > need.host / 4)
        error_set("%s. Of that, %s is for decoding large images such as %s, so make those smaller or lower --threads",
                  error_message(), format_bytes((double)decoding).text, host->decoding.largest_path.text);
    return false;
}

// Gives the decoders a quarter, so that large images wait less for each other, and the device some address space.
// Returns the half that is for the caller. The last quarter is for the page cache and for other programs.
static size_t share_spare(const Runner *runner, const Budget *budget, const DecodingNeeds *decoding, MemoryPlan need) {
    double address_space = address_space_for_use() - (double)(need.host + need.untouched);
    size_t spare = (size_t)fmax(fmin((double)budget->memory - (double)need.host, address_space), 0);
    size_t ordinary = budget->memory_unknown ? 0 : spare / 8 / (size_t)(team_size() + 1);
    limit_decoding(decoding->ordinary + ordinary, decoding->largest + spare / 8);
    address_bytes(runner, (size_t)fmin(fmax(address_space - 0.75 * (double)spare, 0), 0x1p62));
    return spare / 2;
}

bool plan_inference_memory(const Runner *runner, const Budget *budget, const HostNeeds *host, size_t *spare) {
    const Engine *engine = runner->engine;
    size_t on_device =
        engine->network->parameter_count * sizeof(float) + engine->backend->footprint(engine->device, &runner->plan, 1);
    MemoryPlan need = place(engine, host, on_device,
                            (plan_output_floats(&runner->plan) + plan_tail_floats(&runner->plan)) * sizeof(float));
    need.untouched += address_bytes(runner, 0);
    if (!fits(engine, budget, host, need))
        return fail("%s; get more memory, or make width and height smaller", error_message());
    *spare = share_spare(runner, budget, &host->decoding, need);
    return true;
}

// Validation shares the device's memory with training. The host holds its outputs, and a GPU's batch. Returns false
// where the batch cannot be planned, and then estimates from one image.
static bool estimate(const TrainingNeeds *needs, int batch, MemoryPlan *memory) {
    Engine *engine = needs->engine;
    PlanRequest request = needs->largest;
    Runner training, validation = {0};
    request.batch = batch;
    bool planned = runner_plan(&training, engine, request);
    if (planned && needs->validates)
        planned = runner_plan(&validation, engine, (PlanRequest){.batch = batch, .in_parts = true});
    const Plan plans[] = {training.plan, validation.plan};
    size_t on_device = planned ? engine->backend->footprint(engine->device, plans, 1 + needs->validates) : 0;
    size_t untouched = planned ? address_bytes(&training, 0) : 0, on_host = 0;
    if (planned && needs->validates) {
        Shape input = engine->network->input;
        size_t pixels = engine->info.free_memory ? (size_t)batch * input.h * input.w * input.c : 0;
        on_host += (plan_output_floats(&validation.plan) + plan_tail_floats(&validation.plan) + pixels) * sizeof(float);
    }
    runner_free(&training);
    runner_free(&validation);
    request.batch = 1;
    if (!planned && batch > 1 && runner_plan(&training, engine, request))
        on_device = training.plan.arena_bytes * (size_t)batch;
    runner_free(&training);
    on_device += (size_t)needs->state_arrays * engine->network->parameter_count * sizeof(float);
    *memory = place(engine, &needs->host, on_device, on_host);
    memory->untouched += untouched;
    return planned;
}

bool training_fits(const TrainingNeeds *needs) {
    MemoryPlan need;
    return estimate(needs, needs->largest.batch, &need) && fits(needs->engine, needs->budget, &needs->host, need);
}

static bool suggest_subdivisions(const TrainingNeeds *needs) {
    char problem[ERROR_CAPACITY];
    snprintf(problem, sizeof problem, "%s", error_message());
    if (!needs->engine->info.free_memory) // Another job may have been using the GPU.
        lasting_failure();
    for (int subdivisions = needs->subdivisions + 1; subdivisions <= needs->batch; subdivisions++) {
        MemoryPlan need;
        int images = needs->batch % subdivisions == 0 ? needs->pass_images(needs->batch, subdivisions) : 0;
        if (images > 0 && estimate(needs, images, &need) && fits(needs->engine, needs->budget, &needs->host, need))
            return fail("%s; subdivisions=%d is the smallest that fits, in %s, and subdivisions=auto would choose it",
                        problem, subdivisions, format_bytes((double)(need.device ? need.device : need.host)).text);
    }
    return fail("%s; no value of subdivisions fits, so make the network smaller, or get more memory", problem);
}

static size_t bytes_for_another_thread(const TrainingNeeds *needs, const MemoryPlan *memory) {
    MemoryPlan larger;
    team_resize(team_size() + 1);
    estimate(needs, needs->largest.batch, &larger);
    team_resize(team_size() - 1);
    return larger.host - MIN(memory->host, larger.host);
}

bool plan_training_memory(const TrainingNeeds *needs, bool enforce, MemoryPlan *memory) {
    const Budget *budget = needs->budget;
    bool planned = estimate(needs, needs->largest.batch, memory);
    if (!config_ok(needs->engine->network->config))
        return false;
    char past_limit[ERROR_CAPACITY] = "";
    if (!planned)
        snprintf(past_limit, sizeof past_limit, "%s\n", error_message());
    bool short_of_memory = enforce && !fits(needs->engine, budget, &needs->host, *memory);
    if (short_of_memory)
        error_set("%s%s", past_limit, error_message());
    if (short_of_memory || !planned)
        return suggest_subdivisions(needs);
    if (!enforce) {
        memory->per_thread = bytes_for_another_thread(needs, memory);
        return true;
    }
    Runner runner;
    planned = runner_plan(&runner, needs->engine, needs->largest);
    size_t cache = planned ? share_spare(&runner, budget, &needs->host.decoding, *memory) : 0;
    runner_free(&runner);
    memory->cache =
        budget->memory_unknown ? 0 : cache; // Such a job is killed for passing a limit that it cannot learn.
    return planned;
}
