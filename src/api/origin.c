#include "api/origin.h"

#include "api/settings.h"
#include "data/names.h"
#include "report/page.h"

#include <string.h>

// `data` is NULL for a folder that has not been opened.
static bool resumes_released_run(const Trainer *trainer, const Data *data) {
    Path path;
    return !trainer->options.run.fresh &&
           path_format(&path, "%s/%s.checkpoint", run_folder(trainer, data), run_base(trainer).text) &&
           checkpoint_began_as_released(path.text);
}

static void warn_if_read_differently(const char *path, const Layout *then, bool detector) {
    Layout now;
    if (is_folder(path) && layout_find(path, &(DataRequest){.detector = detector}, &now, &(DataSettings){0}) &&
        (!same_file(now.train.text, then->train.text) ||
         (now.valid.text[0] ? !same_file(now.valid.text, then->valid.text) : then->valid.text[0])))
        warn("%s: trainer 0.1.0 began this run, so it keeps the images and the split that it had. A new run would read "
             "them "
             "differently: %s. Use --fresh for that",
             path, now.choice[0] ? now.choice : "it would hold out a tenth");
    if (is_folder(path))
        layout_free(&now);
}

// Data that the release could not have read is not the run's own, and is read as usual.
static Data *open_as_run_did(Trainer *trainer, DataRequest request) {
    Path path;
    Data *data = open_data(trainer, &request);
    if (data && request.as_released && find_data(trainer, &path))
        warn_if_read_differently(path.text, &data->layout, request.detector);
    if (data || !request.as_released)
        return data;
    request.as_released = false;
    return open_data(trainer, &request);
}

Data *open_training_data(Trainer *trainer) {
    DataRequest request = training_request(trainer);
    Path record;
    if (request.valid && trainer->weights_path && find_beside(trainer->weights_path, NULL, ".split", &record))
        request.record = record.text;
    Data *data = open_as_run_did(trainer, request);
    if (data && resumes_released_run(trainer, data)) { // A .data file may name the run's folder.
        data->train->catalog->as_released = true;
        (data->valid ? data->valid : data->train)->catalog->as_released = true;
    }
    return data;
}

DataRequest training_request(Trainer *trainer) {
    DataRequest request = data_request(trainer, true, trainer->options.validate_every != 0);
    Path path;
    request.as_released = find_data(trainer, &path) && is_folder(path.text) && resumes_released_run(trainer, NULL);
    return request;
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
    Data *data = open_as_run_did(trainer, request);
    strings_free(&known);
    return data;
}

Data *open_scoring_data(Trainer *trainer) {
    const char *weights = weights_file(trainer);
    DataRequest request = data_request(trainer, false, true);
    Path record;
    request.as_released =
        weights && find_beside(weights, NULL, ".checkpoint", &record) && checkpoint_began_as_released(record.text);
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
