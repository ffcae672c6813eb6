#include "api/context.h"

#include "base/lines.h"
#include "base/memory.h"
#include "base/team.h"
#include "run/beside.h"
#include "runtime/devices.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void *allocate_result(Trainer *trainer, size_t count, size_t size) {
    if (trainer->owned_count == COUNT_OF(trainer->owned)) {
        error_set("a call has more than %d results", COUNT_OF(trainer->owned));
        return NULL;
    }
    return trainer->owned[trainer->owned_count++] = allocate(count, size);
}

void drop_results(Trainer *trainer) {
    score_free(&trainer->score);
    strings_free(&trainer->faults);
    copy_list_free(&trainer->copies);
    free((void *)trainer->check.faults);
    trainer->check.faults = NULL;
    free(trainer->text);
    trainer->text = NULL;
    while (trainer->owned_count > 0)
        free(trainer->owned[--trainer->owned_count]);
}

static bool open_device(Trainer *trainer) {
    const Options *options = &trainer->options;
    Engine *engine = &trainer->engine;
    if (ranks()->advice[0])
        warn("%s", ranks()->advice);
    if (!engine_open(engine, options->device ? options->device : "auto", options->precision, ranks()->local_index))
        return false;
    if (engine->fallback_reason[0] && trainer->budget.gpu_granted)
        warn("THIS JOB WAS GRANTED A GPU, BUT RUNS ON THE CPU: %s. Pass --device cuda to make this an error",
             engine->fallback_reason);
    return true;
}

bool begin_host_call(Trainer *trainer) {
    const Options *options = &trainer->options;
    const Budget *budget = &trainer->budget;
    drop_results(trainer);
    trainer->budget = budget_with_flags(rank_grant(), options->threads, options->memory, ranks()->local_count);
    team_resize(budget->threads);
    if (budget->threads > budget->allocation && !trainer->warned_of_budget) {
        warn("--threads %d is above the allocation of %d cores, so %s; lower it, or ask for more cores",
             budget->threads, budget->allocation,
             budget->scheduler ? "the job may be killed" : "the threads will wait for each other");
        trainer->warned_of_budget = true;
    }
    set_memory_limit(budget->memory);
    limit_decoding(budget->memory / 8 / (size_t)budget->threads, budget->memory / 3); // until a plan knows better
    return team_start(budget->threads > 1 && threads_may_be_refused(budget->threads));
}

// A length that is given replaces the recalled one.
bool flags_in_use(const Trainer *trainer, RunFlags *flags) {
    const Options *options = &trainer->options;
    *flags = trainer->recalled;
    for (int i = 0; i < options->overrides.count; i++) {
        const char *change = strings_at(&options->overrides, i);
        append_text(flags->set, sizeof flags->set, "%s\n", change);
        flags->epochs = is_listed("max_batches", change, strcspn(change, " =")) ? 0 : flags->epochs;
    }
    flags->epochs = options->epochs > 0 ? options->epochs : flags->epochs;
    flags->folds = options->folds == 1 ? 0 : options->folds ? options->folds : flags->folds;
    flags->patience = options->run.patience ? options->run.patience : flags->patience;
    return strlen(flags->set) < sizeof flags->set - 1 ||
           fail("--set takes at most %zu bytes in all; put the keys in the cfg", sizeof flags->set - 2);
}

static bool add_line(void *lines, char *line, int number) {
    (void)number;
    return strings_add(lines, line);
}

bool read_network(Trainer *trainer, const char *cfg) {
    Hyperparameters hyper;
    RunFlags flags;
    Strings overrides = {0};
    Network *network = NULL;
    if (flags_in_use(trainer, &flags) && (!flags.set[0] || read_text_lines(flags.set, "--set", add_line, &overrides)))
        network = network_from(trainer->model_cfg ? config_parse(cfg, trainer->model_cfg) : config_read(cfg, true),
                               &overrides);
    strings_free(&overrides);
    bool ok = network && hyper_read(&hyper, network);
    if (ok && trainer->kept_weights && weights_array_bytes(network) != weights_array_bytes(trainer->network))
        ok = fail("%s: with these settings the trained weights no longer fit the network; save them, and call "
                  "trainer_load() again",
                  config_path(network->config));
    network_free(ok ? trainer->network : network);
    if (ok) {
        trainer->network = network;
        trainer->hyper = trainer->cfg_hyper = hyper;
    }
    return ok;
}

// Options that were set after the device was opened, or the cfg was read.
static bool apply_changes(Trainer *trainer) {
    if (!trainer->device_changed && !(trainer->overrides_changed && trainer->network))
        return true;
    if (!keep_trained_weights(trainer))
        return false;
    predictor_free(&trainer->predictor);
    engine_close(&trainer->engine);
    trainer->device_changed = false;
    if (trainer->overrides_changed && trainer->network && !read_network(trainer, config_path(trainer->network->config)))
        return false;
    trainer->overrides_changed = false;
    return true;
}

bool begin_call(Trainer *trainer) {
    if (!begin_host_call(trainer) || !apply_changes(trainer))
        return false;
    if (!trainer->engine.device && !open_device(trainer))
        return false;
    return !trainer->network || engine_use_network(&trainer->engine, trainer->network);
}

bool has_network(const Trainer *trainer) {
    return trainer->network || fail("there is no network; call trainer_load() first");
}

bool begin_network_call(Trainer *trainer) {
    const Network *network = trainer->network;
    if (!has_network(trainer))
        return false;
    if (network->head_count == 0) {
        section_fault(network->layers[network->layer_count - 1].section, NULL,
                      "the network has no head; end it with [softmax], [cost], [yolo] or [region]");
        return config_ok(network->config);
    }
    return begin_call(trainer);
}

bool keep_trained_weights(Trainer *trainer) {
    const Network *network = trainer->network;
    if (trainer->weights_ready && trainer->trained_path.text[0] && !trainer->kept_weights) {
        FILE *stream = tmpfile();
        if (!stream ||
            !weights_write_array(network, stream, network->layer_count,
                                 engine_array(&trainer->engine, STATE_PARAMETERS), &(uint32_t){0}) ||
            fflush(stream) != 0 || ferror(stream)) {
            error_set("cannot keep the trained weights in a temporary file: %s; free some space in /tmp",
                      strerror(errno));
            if (stream)
                fclose(stream);
            return false;
        }
        trainer->kept_weights = stream;
        trainer->kept_seen = trainer->seen;
    }
    trainer->weights_ready = false;
    return true;
}

void forget_kept_weights(Trainer *trainer) {
    if (trainer->kept_weights)
        fclose(trainer->kept_weights);
    trainer->kept_weights = NULL;
}

bool load_weights(Trainer *trainer, bool training, WeightsInfo *info) {
    if (!keep_trained_weights(trainer))
        return false;
    bool ok = engine_load_weights(&trainer->engine, &trainer->budget, trainer->options.seed, trainer->weights_path,
                                  training, info);
    trainer->seen = info->seen;
    return ok;
}

static bool restore_kept_weights(Trainer *trainer) {
    Engine *engine = &trainer->engine;
    trainer->seen = trainer->kept_seen;
    return (fseeko(trainer->kept_weights, 0, SEEK_SET) == 0 ||
            fail("cannot read the trained weights: %s", strerror(errno))) &&
           engine_zero(engine, STATE_PARAMETERS) &&
           weights_read_array(trainer->network, trainer->kept_weights, engine_array(engine, STATE_PARAMETERS),
                              &(uint32_t){0});
}

bool load_inference_weights(Trainer *trainer) {
    WeightsInfo info;
    if (trainer->weights_ready)
        return true;
    if (trainer->kept_weights)
        return trainer->weights_ready = restore_kept_weights(trainer);
    if (!trainer->weights_path)
        return fail(
            "there are no weights; name the run's .safetensors file, or a .weights file after the cfg, or train first");
    trainer->weights_ready = load_weights(trainer, false, &info) && ranks_match(info.checksum, "weights");
    return trainer->weights_ready;
}

bool find_data(const Trainer *trainer, Path *path) {
    if (trainer->options.data)
        return path_format(path, "%s", trainer->options.data);
    if (!trainer->network)
        return fail("there is no data; name it with --data");
    const char *cfg = config_path(trainer->network->config), *weights = trainer->weights_path;
    if (!trainer->model_cfg)
        return data_beside(cfg, path);
    cJSON *record = record_of_weights(weights);
    // The record of a run in a numbered folder was written in the folder above.
    Path folder = path_folder(weights);
    const char *number = path_extension(folder.text);
    if (number[0] && !number[1 + strspn(number + 1, "0123456789")] &&
        strcmp(path_stem(folder.text).text, path_stem(weights).text) == 0)
        folder = path_folder(folder.text);
    bool ok = json_string(record, "data")[0] && path_join(path, folder.text, json_string(record, "data")) &&
              path_exists(path->text);
    cJSON_Delete(record);
    return ok || fail("%s: there are no images to use with this model; name them with --data", cfg);
}

DataRequest data_request(const Trainer *trainer, bool train, bool valid) {
    const Network *network = trainer->network;
    return (DataRequest){network->detector ? TASK_DETECTOR : TASK_CLASSIFIER,
                         network->classes,
                         trainer->model_cfg ? "its training; to add a class, use `trainer new --from MODEL`"
                                            : network->classes_place,
                         train,
                         valid,
                         .range = trainer->hyper.pixel_range,
                         .scored = train || !valid ? SCORE_VAL : trainer->options.scored};
}

const char *weights_file(const Trainer *trainer) {
    return trainer->trained_path.text[0] ? trainer->trained_path.text : trainer->weights_path;
}

Data *index_data(Trainer *trainer, const DataRequest *request) {
    Path path;
    Data *data = find_data(trainer, &path) ? data_index(path.text, request, NULL) : NULL;
    if (!data)
        return NULL;
    strings_free(&trainer->names);
    if (strings_add_all(&trainer->names, &data->names))
        return data;
    data_close(data);
    return NULL;
}
