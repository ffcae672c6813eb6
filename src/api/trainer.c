// Makes a Trainer, loads its network, and saves its weights.
#include "api/context.h"

#include "base/clock.h"
#include "base/isa.h"
#include "base/memory.h"
#include "formats/safetensors.h"
#include "report/listeners.h"
#include "run/beside.h"
#include "run/model_file.h"
#include "runtime/devices.h"

#include <stdlib.h>
#include <string.h>

const char *trainer_version(void) {
    return TRAINER_VERSION;
}

const char *trainer_error(void) {
    return error_message();
}

void trainer_listen(TrainerMessageHandler *message, TrainerProgressHandler *progress, void *user) {
    set_listeners(message, progress, user);
}

Trainer *trainer_new(void) {
    grant(); // before loading OpenBLAS touches the environment
    Trainer *trainer = allocate(1, sizeof *trainer);
    if (trainer) {
        trainer->options = default_options();
        trainer->options.run.began = clock_seconds();
    }
    return trainer;
}

static void unload(Trainer *trainer) {
    forget_kept_weights(trainer);
    trainer->names_found = false;
    predictor_free(&trainer->predictor);
    engine_close(&trainer->engine);
    network_free(trainer->network);
    free(trainer->weights_path);
    free(trainer->model_cfg);
    free(trainer->thresholds);
    strings_free(&trainer->names);
    trainer->network = NULL;
    trainer->weights_path = trainer->model_cfg = NULL;
    trainer->thresholds = NULL;
    trainer->recalled = (RunFlags){0};
    trainer->trained_path.text[0] = '\0';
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
    if (!options_set(&trainer->options, option, value))
        return TRAINER_USAGE;
    bool chooses_device =
        strcmp(option, "device") == 0 || strcmp(option, "precision") == 0 || strcmp(option, "isa") == 0;
    trainer->device_changed |= chooses_device && trainer->engine.device;
    trainer->overrides_changed |= strcmp(option, "set") == 0;
    if (strcmp(option, "thresh") == 0)
        trainer->options.has_thresh = value != NULL;
    trainer->names_found &= strcmp(option, "data") != 0;
    if (strcmp(option, "walltime") == 0)
        trainer->options.run.began = clock_seconds();
    return TRAINER_OK;
}

double trainer_get(const Trainer *trainer, const char *option) {
    return options_get(&trainer->options, option);
}

static bool load_model(Trainer *trainer, const char *path) {
    cJSON *metadata = model_metadata(path);
    trainer->model_cfg = metadata ? copy_string(json_string(metadata, "cfg")) : NULL;
    cJSON_Delete(metadata);
    return trainer->model_cfg != NULL;
}

// Darknet's commands go by the cfg alone.
static bool recall_run(Trainer *trainer, const char *cfg) {
    const char *weights = trainer->weights_path;
    if (!weights || trainer->options.darknet)
        return true;
    cJSON *record = trainer->model_cfg ? NULL : record_of_weights(weights);
    trainer->recalled = record_flags(record, trainer->network, true);
    cJSON_Delete(record);
    return (!trainer->recalled.set[0] || read_network(trainer, cfg)) &&
           recall_thresholds(weights, trainer->network->classes, &trainer->thresholds);
}

TrainerStatus trainer_load(Trainer *trainer, const char *cfg, const char *weights) {
    if (trainer->network)
        unload(trainer);
    if (is_folder(cfg))
        return status_of(fail(
            "%s is a folder, not a cfg; to make a cfg for its images, run `trainer new my.cfg --data %s`", cfg, cfg));
    if (strcmp(path_extension(cfg), ".weights") == 0)
        return status_of(
            fail("%s has only weights; name the run's .safetensors file, or the cfg and then these weights", cfg));
    trainer->overrides_changed = false;
    bool is_model = is_safetensors_file(cfg);
    weights = is_model && !weights ? cfg : weights;
    trainer->weights_path = weights ? copy_string(weights) : NULL;
    if ((!weights || trainer->weights_path) && (!is_model || load_model(trainer, cfg)) && read_network(trainer, cfg) &&
        recall_run(trainer, cfg))
        return TRAINER_OK;
    unload(trainer);
    if (path_exists(cfg))
        lasting_failure();
    return TRAINER_ERROR;
}

bool trainer_is_model(const char *path) {
    return is_safetensors_file(path);
}

TrainerStatus trainer_find_data(Trainer *trainer, const char **path) {
    *path = trainer->result_path.text;
    return status_of(find_data(trainer, &trainer->result_path));
}

TrainerStatus trainer_info(Trainer *trainer, const TrainerInfo **info) {
    if (!begin_call(trainer))
        return TRAINER_ERROR;
    const Engine *engine = &trainer->engine;
    const Budget *budget = &trainer->budget;
    trainer->info = (TrainerInfo){
        .threads = budget->threads,
        .threads_source = budget->source,
        .allocation = budget->allocation,
        .scheduler = budget->scheduler,
        .memory_bytes = budget->memory,
        .memory_source = budget->memory_source,
        .device = engine->name,
        .device_name = engine->info.name,
        .libraries = engine->info.libraries,
        .fallback_reason = engine->fallback_reason,
        .device_count = engine->info.device_count,
        .isa = isa_name(isa_current()),
    };
    *info = &trainer->info;
    return TRAINER_OK;
}

static bool load_first_layers(Trainer *trainer, int layers) {
    const Network *network = trainer->network;
    WeightsInfo info = {.layers_loaded = network->layer_count};
    if (layers > network->layer_count)
        return fail("%s has %d layers, so it cannot be cut after %d", config_path(network->config),
                    network->layer_count, layers);
    if (!load_inference_weights(trainer) && !load_weights(trainer, true, &info)) // whole, or else a backbone
        return false;
    return info.layers_loaded >= layers ||
           fail("there are weights for only the first %d layers, not for %d", info.layers_loaded, layers);
}

TrainerStatus trainer_save_weights(Trainer *trainer, const char *path, int layers) {
    const Network *network = trainer->network;
    bool whole = layers <= 0;
    if (!has_network(trainer))
        return TRAINER_ERROR;
    if (!begin_call(trainer) || !(whole ? load_inference_weights(trainer) : load_first_layers(trainer, layers)))
        return TRAINER_ERROR;
    StateArray parameters = engine_array(&trainer->engine, STATE_PARAMETERS);
    return status_of(
        weights_write(network, path, whole ? network->layer_count : layers, whole ? trainer->seen : 0, parameters));
}

TrainerStatus trainer_join_ranks(int *rank) {
    bool joined = ranks_join();
    *rank = ranks()->index;
    return status_of(joined);
}

// A launcher kills the rest once one rank has ended with a status, so none ends until the first has saved and spoken.
TrainerStatus trainer_leave_ranks(TrainerStatus status, void (*show)(const char *error)) {
    if ((status == TRAINER_OK || status == TRAINER_STOPPED) && !ranks_meet())
        status = TRAINER_ERROR;
    bool has_failed = status == TRAINER_ERROR || status == TRAINER_USAGE;
    if (has_failed && is_first_rank())
        show(error_message());
    if (ranks_leave(has_failed))
        return status;
    error_set("rank %d: %s", ranks()->index, error_message());
    if (!is_first_rank())
        show(error_message());
    ranks()->mpi->abort((int)status);
    return status;
}
