// A Trainer's weights and data.
#include "api/context.h"
#include "base/text.h"
#include "dist/ranks.h"

static bool hold_parameters(Trainer *trainer) {
    double bytes = (double)trainer->network->parameter_count * sizeof(float);
    if (bytes > (double)memory_limit(trainer))
        return fail("%s: the weights alone need %s, and there is %s (%s); make the network smaller",
                    config_path(trainer->network->config), format_bytes(bytes).text,
                    format_bytes((double)memory_limit(trainer)).text, memory_source(trainer));
    return engine_hold(&trainer->engine, STATE_PARAMETERS);
}

static bool load_weights(Trainer *trainer, bool training, WeightsInfo *info) {
    StateArray parameters = {&trainer->engine, STATE_PARAMETERS};
    LayerMover store = engine_store(&parameters);
    *info = (WeightsInfo){0};
    trainer->weights_ready = false;
    if (!hold_parameters(trainer) || !weights_initialise(trainer->network, trainer->options.seed, store) ||
        (trainer->weights_path && !weights_read(trainer->network, trainer->weights_path, training, store, info)))
        return false;
    trainer->seen = info->seen;
    return true;
}

bool load_training_weights(Trainer *trainer, WeightsInfo *info) {
    return load_weights(trainer, true, info);
}

bool load_inference_weights(Trainer *trainer) {
    WeightsInfo info;
    if (!trainer->weights_ready && !trainer->weights_path)
        return fail("there are no weights; name a .weights file, or train first");
    return trainer->weights_ready =
               trainer->weights_ready || (load_weights(trainer, false, &info) && ranks_match(info.checksum, "weights"));
}

bool save_weights(Trainer *trainer, const char *path) {
    StateArray parameters = {&trainer->engine, STATE_PARAMETERS};
    return weights_write(trainer->network, path, trainer->network->layer_count, trainer->seen,
                         engine_fetch(&parameters));
}

static bool save_backbone(Trainer *trainer, const char *path, int layers) {
    const Network *network = trainer->network;
    WeightsInfo info = {.layers_loaded = network->layer_count};
    if (layers > network->layer_count)
        return fail("%s has %d layers, so it cannot be cut after %d", config_path(network->config),
                    network->layer_count, layers);
    if (!load_inference_weights(trainer) && !load_training_weights(trainer, &info)) // whole, or else a backbone
        return false;
    if (info.layers_loaded < layers)
        return fail("there are weights for only the first %d layers, not for %d", info.layers_loaded, layers);
    StateArray parameters = {&trainer->engine, STATE_PARAMETERS};
    return weights_write(network, path, layers, 0, engine_fetch(&parameters));
}

TrainerStatus trainer_save_weights(Trainer *trainer, const char *path, int layers) {
    if (!trainer->network)
        return status_of(fail("there is no network; call trainer_load() first"));
    return status_of(begin_call(trainer) &&
                     (layers > 0 ? save_backbone(trainer, path, layers)
                                 : load_inference_weights(trainer) && save_weights(trainer, path)));
}

bool find_data(const Trainer *trainer, Path *path) {
    if (trainer->options.data)
        return path_format(path, "%s", trainer->options.data);
    if (!trainer->network)
        return fail("there is no data; name it with --data");
    return data_beside(config_path(trainer->network->config), path);
}

DataRequest data_request(const Trainer *trainer, bool train, bool valid) {
    return (DataRequest){.detector = trainer->network->detector,
                         .classes = trainer->network->classes,
                         .seed = trainer->options.seed,
                         .train = train,
                         .valid = valid,
                         .classes_place = trainer->network->classes_place};
}

Data *open_data(Trainer *trainer, bool train, bool valid) {
    Path path;
    DataRequest request = data_request(trainer, train, valid);
    Data *data = find_data(trainer, &path) ? data_open(path.text, &request) : NULL;
    if (!data)
        return NULL;
    strings_free(&trainer->names);
    if (strings_add_all(&trainer->names, &data->names))
        return data;
    data_close(data);
    return NULL;
}

const char *run_folder(const Trainer *trainer, const Data *data) {
    return trainer->options.out ? trainer->options.out : data && data->backup ? data->backup : "backup";
}

InputShape input_shape(const Trainer *trainer) {
    Shape input = trainer->network->input;
    bool letter_box = trainer->options.letter_box || trainer->recipe.augmentation.letter_box;
    return (InputShape){input.w, input.h, input.c,
                        !trainer->network->detector ? FIT_COVER
                        : letter_box                ? FIT_LETTERBOX
                                                    : FIT_STRETCH};
}
