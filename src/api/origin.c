#include "api/origin.h"

#include "api/settings.h"
#include "dataset/names.h"
#include "run/beside.h"
#include "run/migration.h"

#include <stdlib.h>

static bool merge_run(SplitRecord *known, const char *prefix, const Data *data, RecordRole role, uint64_t seed) {
    SplitRecord record = {0};
    bool only_binding = role != RECORD_OF_WEIGHTS && data->request.train && !data->index.holds_out;
    bool ok = recall_split(prefix, data, only_binding, &record);
    // Another seed asks for another split, and a new run reads the data in today's way.
    if (ok && (role != RECORD_RESTARTED || (data->index.holds_out && record.seed == seed)))
        ok = record_merge(known, &record, role);
    pictures_free(&record.pictures);
    return ok;
}

// A run that resumes has its own record. A new one goes by its project's, and by that of its starting weights.
static bool choose_training_sides(Trainer *trainer, Data *data, const atomic_bool *stop, bool records) {
    const Options *options = &trainer->options;
    const char *project = data->source.settings.record.text;
    SplitRecord known = {0};
    Path prefix, start;
    if (!path_format(&prefix, "%s/%s", run_folder(trainer, data), run_base(trainer).text))
        return false;
    bool resumes = !options->run.fresh && has_checkpoint(prefix.text);
    bool ok = !resumes || merge_run(&known, prefix.text, data, RECORD_OWN, 0);
    resumes &= known.pictures.count > 0 || !data->index.holds_out;
    bool has_project = ok && !resumes && project[0] && path_exists(project);
    bool inherits = !resumes && !options->darknet && trainer->weights_path && find_run(trainer->weights_path, &start);
    ok = ok && (!has_project || merge_project(&known, project, !data->index.holds_out));
    size_t recorded = known.pictures.count;
    if (ok && !resumes && data->index.holds_out)
        ok = merge_run(&known, prefix.text, data, RECORD_RESTARTED, options->seed);
    ok = ok && (!inherits || merge_run(&known, start.text, data, RECORD_OF_WEIGHTS, 0)) &&
         data_choose_sides(data, (SplitRules){&known, options->seed, .stop = stop});
    pictures_free(&known.pictures);
    // Without the project's record of new images, the run's own still keeps their sides.
    if (ok && records && recorded > 0 && has_project && !inherits && data->record.pictures.count > recorded &&
        !data_write_record(data, project, "", NULL))
        warn("%s", error_message());
    return ok;
}

// The other ranks never read the run's folder.
bool split_for_training(Trainer *trainer, Data *data, const atomic_bool *stop) {
    SplitRecord *record = &data->record;
    if (!ranks_match((uint64_t)data->index.size, "training data") ||
        (is_first_rank() && !choose_training_sides(trainer, data, stop, stop != NULL)))
        return false;
    return ranks_broadcast(data->sides, (size_t)data->index.size * sizeof *data->sides, 0) &&
           ranks_broadcast(&record->is_fixed, sizeof record->is_fixed, 0) &&
           ranks_broadcast(record->fingerprints, sizeof record->fingerprints, 0) && data_take_sides(data);
}

DataRequest training_request(Trainer *trainer) {
    return data_request(trainer, true, trainer->options.validate_every != 0);
}

Data *open_training_data(Trainer *trainer, const atomic_bool *stop) {
    DataRequest request = training_request(trainer);
    Data *data = index_data(trainer, &request);
    if (data && split_for_training(trainer, data, stop))
        return data;
    data_close(data);
    return NULL;
}

// Without a record, the run's seed gives its split again, and its checkpoint shows whether that has worked.
static bool split_as_seed_did(Trainer *trainer, Data *data, const char *prefix) {
    uint64_t seed = trainer->options.seed, wanted = 0, fingerprint = 0;
    SplitRecord known = {0};
    Split *train = NULL;
    bool has_state = prefix && read_run_identity(prefix, &seed, &wanted);
    bool ok =
        (!data->source.settings.record.text[0] || merge_project(&known, data->source.settings.record.text, false)) &&
        data_choose_sides(data, (SplitRules){&known, seed, .stop = NULL}) &&
        split_open(&data->index, data->sides, SIDE_TRAIN, &train) && (!train || split_fingerprint(train, &fingerprint));
    pictures_free(&known.pictures);
    split_close(train);
    if (ok && !has_state)
        warn(
            "%s has no validation images, so this scores a tenth of its images; pass --all to score all of them. These "
            "weights have no record of their run, so they may have been trained on some",
            data->path.text);
    return ok && (!has_state || fingerprint == wanted ||
                  fail("%s: these are not the images that the run split, and it has no record of those that it held "
                       "out; restore its images, or pass --all to score all of these",
                       data->path.text));
}

static bool choose_scored_sides(Trainer *trainer, Data *data) {
    const char *weights = weights_file(trainer);
    SplitRecord known = {0};
    Path prefix;
    bool has_run = weights && find_run(weights, &prefix) && (!trainer->options.darknet || data->index.holds_out);
    bool ok = !has_run || merge_run(&known, prefix.text, data, RECORD_OWN, 0);
    if (ok && known.pictures.count == 0 && data->index.holds_out && !trainer->options.all)
        ok = split_as_seed_did(trainer, data, has_run ? prefix.text : NULL);
    else if (ok)
        ok = data_choose_sides(data, (SplitRules){&known, .scores = true, .scores_all = trainer->options.all});
    pictures_free(&known.pictures);
    if (ok && data->trained_on > 0)
        warn("%s: the weights were trained on %d of the scored images, or on copies of them, so the score is too high",
             data->path.text, data->trained_on);
    return ok;
}

// Names that do not fit the network belong to another run. Darknet's commands go by the .data file alone.
static Data *index_with_known_names(Trainer *trainer, DataRequest request) {
    const char *weights = weights_file(trainer);
    Strings known = {0};
    if (weights && !trainer->options.darknet && read_names_beside(weights, NULL, trainer->network->classes, &known))
        request.known_names = &known;
    Data *data = index_data(trainer, &request);
    strings_free(&known);
    return data;
}

Data *open_scoring_data(Trainer *trainer) {
    Data *data = index_with_known_names(trainer, data_request(trainer, false, true));
    if (data && ranks_match((uint64_t)data->index.size, "validation images") &&
        (!is_first_rank() || choose_scored_sides(trainer, data)) &&
        ranks_broadcast(data->sides, (size_t)data->index.size * sizeof *data->sides, 0) && data_take_sides(data))
        return data;
    data_close(data);
    return NULL;
}

bool find_class_names(Trainer *trainer) {
    Strings *names = &trainer->names;
    const Network *network = trainer->network;
    DataRequest request = data_request(trainer, false, false);
    Data *data = trainer->options.data ? index_with_known_names(trainer, request) : NULL;
    trainer->data_top = data ? data->source.settings.top : 0;
    data_close(data);
    if (trainer->options.data)
        return data != NULL;
    const char *weights = names->count == 0 ? trainer->weights_path : NULL;
    if (weights && !read_names_beside(weights, config_path(network->config), network->classes, names)) {
        strings_free(names);
        return false;
    }
    if (names->count == 0 && trainer->hyper.start_weights[0]) // `new` wrote a .data file beside such a cfg.
        data_close(index_data(trainer, &request));
    if (names->count == 0)
        note("classes are shown by number, because there is no .names file beside the weights; --data can name them");
    return number_classes(names, network->classes);
}
