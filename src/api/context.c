#include "api/context.h"

#include "base/clock.h"
#include "base/isa.h"
#include "base/memory.h"
#include "base/team.h"
#include "dist/ranks.h"
#include "job/budget.h"

#include <stdlib.h>
#include <string.h>

static TrainerMessageHandler *message_handler;
static TrainerProgressHandler *progress_handler;
static void *handler_user;
static bool all_ranks_heard;

static void forward_message(MessageLevel level, const char *text) {
    if (message_handler && (is_first_rank() || (all_ranks_heard && level == MESSAGE_WARNING)))
        message_handler(level == MESSAGE_WARNING ? TRAINER_WARNING : TRAINER_NOTE, text, handler_user);
}

void hear_all_ranks(void) {
    all_ranks_heard = true;
}

void send_progress(const TrainerProgress *progress) {
    if (progress_handler && is_first_rank())
        progress_handler(progress, handler_user);
}

static void forward_progress(const char *what, size_t done, size_t total) {
    send_progress(
        &(TrainerProgress){.event = TRAINER_WORKING, .what = what, .done = (int64_t)done, .total = (int64_t)total});
}

void trainer_listen(TrainerMessageHandler *message, TrainerProgressHandler *progress, void *user) {
    message_handler = message;
    progress_handler = progress;
    handler_user = user;
    set_handlers(forward_message, forward_progress);
}

const char *trainer_version(void) {
    return TRAINER_VERSION;
}

const char *trainer_error(void) {
    return error_message();
}

Trainer *trainer_new(void) {
    grant(); // before loading OpenBLAS touches the environment
    Trainer *trainer = allocate(1, sizeof *trainer);
    if (trainer) {
        trainer->options = default_options();
        trainer->created = clock_seconds();
    }
    return trainer;
}

static void drop_results(Trainer *trainer) {
    while (trainer->owned_count > 0)
        free(trainer->owned[--trainer->owned_count]);
}

void *allocate_result(Trainer *trainer, size_t count, size_t size) {
    if (trainer->owned_count == COUNT_OF(trainer->owned)) {
        error_set("a call has more than %d results", COUNT_OF(trainer->owned));
        return NULL;
    }
    return trainer->owned[trainer->owned_count++] = allocate(count, size);
}

static void unload(Trainer *trainer) {
    predictor_close(trainer);
    engine_close(&trainer->engine);
    network_free(trainer->network);
    free(trainer->weights_path);
    strings_free(&trainer->names);
    trainer->network = NULL;
    trainer->weights_path = NULL;
    trainer->weights_ready = false;
}

void trainer_free(Trainer *trainer) {
    if (!trainer)
        return;
    unload(trainer);
    drop_results(trainer);
    options_free(&trainer->options);
    free(trainer);
}

TrainerStatus trainer_set(Trainer *trainer, const char *option, const char *value) {
    return options_set(&trainer->options, option, value) ? TRAINER_OK : TRAINER_USAGE;
}

static bool load(Trainer *trainer, const char *cfg, const char *weights) {
    const Strings *overrides = &trainer->options.overrides;
    const char **texts = allocate((size_t)overrides->count, sizeof *texts);
    if (!texts)
        return false;
    for (int i = 0; i < overrides->count; i++)
        texts[i] = strings_at(overrides, i);
    trainer->network = network_read(cfg, texts, overrides->count);
    free(texts);
    trainer->weights_path = weights ? copy_string(weights) : NULL;
    return trainer->network && recipe_read(&trainer->recipe, trainer->network) && (!weights || trainer->weights_path);
}

TrainerStatus trainer_load(Trainer *trainer, const char *cfg, const char *weights) {
    if (trainer->network)
        unload(trainer);
    if (load(trainer, cfg, weights))
        return TRAINER_OK;
    unload(trainer);
    return TRAINER_ERROR;
}

int thread_budget(const Trainer *trainer) {
    return trainer->options.threads ? trainer->options.threads : MIN(rank_grant()->threads, MAX_THREADS);
}

const char *thread_source(const Trainer *trainer) {
    return trainer->options.threads ? "--threads" : rank_grant()->source;
}

// A node's ranks divide its memory, and --mem, which is the job's on each node. A ulimit is each process's own.
static size_t granted_memory(void) {
    return grant()->memory / (size_t)(strstr(grant()->memory_source, "ulimit") ? 1 : ranks()->local_count);
}

size_t memory_limit(const Trainer *trainer) {
    size_t asked = trainer->options.memory / (size_t)ranks()->local_count;
    return trainer->options.memory ? MIN(asked, granted_memory()) : granted_memory();
}

const char *memory_source(const Trainer *trainer) {
    static char text[192];
    bool asked = memory_limit(trainer) == trainer->options.memory / (size_t)ranks()->local_count;
    bool divided = ranks()->local_count > 1 && memory_limit(trainer) < grant()->memory;
    snprintf(text, sizeof text, "%s%s", divided ? "a rank's share of " : "", asked ? "--mem" : grant()->memory_source);
    return text;
}

static bool open_device(Trainer *trainer) {
    Engine *engine = &trainer->engine;
    if (!engine_open(engine, trainer->options.device ? trainer->options.device : "auto", trainer->options.precision))
        return false;
    if (engine->fallback_reason[0] && grant()->gpu_granted)
        warn("THIS JOB WAS GRANTED A GPU, BUT RUNS ON THE CPU: %s. Pass --device cuda to make this an error",
             engine->fallback_reason);
    if (trainer->options.precision == PRECISION_MIXED && !engine->info.asynchronous)
        warn("--precision mixed is for GPUs; the CPU computes in fp32");
    return true;
}

bool begin_call(Trainer *trainer) {
    drop_results(trainer);
    int threads = thread_budget(trainer);
    team_resize(threads);
    if (threads > rank_grant()->allocation && !trainer->warned_of_budget) {
        warn("--threads %d is above the allocation of %d cores, so %s; lower it, or ask for more cores", threads,
             rank_grant()->allocation,
             grant()->scheduler ? "the job may be killed" : "the threads will wait for each other");
        trainer->warned_of_budget = true;
    }
    if (ranks()->advice[0] && !trainer->engine.device)
        warn("%s", ranks()->advice);
    bool ok = trainer->engine.device || open_device(trainer);
    trainer->engine.network = trainer->network;
    return ok;
}

bool begin_network_call(Trainer *trainer) {
    const Network *network = trainer->network;
    if (!network)
        return fail("there is no network; call trainer_load() first");
    if (network->head_count == 0) {
        section_fault(network->layers[network->layer_count - 1].section, NULL,
                      "the network has no head; end it with [softmax], [cost], [yolo] or [region]");
        return config_ok(network->config);
    }
    return begin_call(trainer);
}

TrainerStatus trainer_info(Trainer *trainer, const TrainerInfo **info) {
    if (!begin_call(trainer))
        return TRAINER_ERROR;
    const Engine *engine = &trainer->engine;
    trainer->info = (TrainerInfo){.threads = thread_budget(trainer),
                                  .threads_source = thread_source(trainer),
                                  .allocation = rank_grant()->allocation,
                                  .scheduler = grant()->scheduler,
                                  .memory_bytes = memory_limit(trainer),
                                  .memory_source = memory_source(trainer),
                                  .device = engine->name,
                                  .device_name = engine->info.name,
                                  .libraries = engine->info.libraries,
                                  .fallback_reason = engine->fallback_reason,
                                  .device_count = engine->info.device_count,
                                  .isa = isa_name(isa_current())};
    *info = &trainer->info;
    return TRAINER_OK;
}
