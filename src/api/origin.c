#include "api/origin.h"

#include "data/names.h"
#include "report/page.h"

#include <string.h>

Data *open_training_data(Trainer *trainer) {
    DataRequest request = data_request(trainer, true, trainer->options.validate_every != 0);
    Path record;
    if (request.valid && trainer->weights_path && find_beside(trainer->weights_path, NULL, ".split", &record))
        request.record = record.text;
    return open_data(trainer, &request);
}

// A run of release 0.1.0 has no record. Its checkpoint has the seed, and its report says whether it held images out.
static void recall_released_split(const Trainer *trainer, const char *weights, DataRequest *request) {
    Path path;
    RunState state;
    if (!find_beside(weights, NULL, ".checkpoint", &path) ||
        checkpoint_inspect(path.text, trainer->network, &state) != CHECKPOINT_GOOD)
        return;
    request->seed = state.seed;
    cJSON *figures = find_beside(weights, NULL, ".html", &path) ? page_read(path.text) : NULL;
    if (strstr(json_string(cJSON_GetArrayItem(cJSON_GetObjectItem(figures, "jobs"), 0), "data"), "split by the seed"))
        request->fingerprint = state.data_fingerprint;
    cJSON_Delete(figures);
}

// Names that do not fit the network belong to another run. Darknet's commands go by the .data file alone.
static Data *open_with_known_names(Trainer *trainer, DataRequest request) {
    const char *weights = weights_file(trainer);
    Strings known = {0};
    if (weights && !trainer->options.darknet && read_names_beside(weights, NULL, trainer->network->classes, &known))
        request.known_names = &known;
    Data *data = open_data(trainer, &request);
    strings_free(&known);
    return data;
}

Data *open_scoring_data(Trainer *trainer) {
    const char *weights = weights_file(trainer);
    DataRequest request = data_request(trainer, false, true);
    Path record;
    if (weights && find_beside(weights, NULL, ".split", &record))
        request.record = record.text;
    else if (weights)
        recall_released_split(trainer, weights, &request);
    return open_with_known_names(trainer, request);
}

bool find_class_names(Trainer *trainer) {
    Strings *names = &trainer->names;
    const Network *network = trainer->network;
    DataRequest request = data_request(trainer, false, false);
    Data *data = trainer->options.data ? open_with_known_names(trainer, request) : NULL;
    trainer->data_top = data ? data->settings.top : 0;
    data_close(data);
    if (trainer->options.data)
        return data != NULL;
    const char *weights = names->count == 0 ? trainer->weights_path : NULL;
    if (weights && !read_names_beside(weights, config_path(network->config), network->classes, names)) {
        strings_free(names);
        return false;
    }
    if (names->count == 0 && trainer->hyper.start_weights[0]) // `new` wrote a .data file beside such a cfg.
        data_close(open_data(trainer, &request));
    if (names->count == 0)
        note("classes are shown by number, because there is no .names file beside the weights; --data can name them");
    return number_classes(names, network->classes);
}
