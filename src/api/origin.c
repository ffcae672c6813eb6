#include "api/origin.h"

#include "api/settings.h"
#include "base/ledger.h"
#include "base/memory.h"
#include "dataset/names.h"
#include "run/beside.h"
#include "run/migration.h"

#include <stdlib.h>
#include <string.h>

static bool run_prefix(const Trainer *trainer, const Data *data, Path *prefix) {
    return path_format(prefix, "%s/%s", run_folder(trainer, data), run_base(trainer).text);
}

// Each class of the data takes the place that it has among `old`, and the new ones take the places that are left.
static bool order_as(Data *data, const Strings *old) {
    int count = data->classes, *places = allocate(2 * (size_t)count, sizeof *places), free_place = 0, moved = 0;
    int *owners = places ? places + count : NULL; // each plus 1
    Strings names = {0};
    bool ok = places && match_names(&data->names, old, places);
    for (int i = 0; ok && i < count; i++)
        if (places[i] >= 0 && !owners[places[i]])
            owners[places[i]] = i + 1;
        else
            places[i] = -1;
    for (int i = 0; ok && i < count; i++) {
        while (places[i] < 0 && owners[free_place])
            free_place++;
        if (places[i] < 0)
            owners[places[i] = free_place] = i + 1;
        moved += places[i] != i;
    }
    for (int i = 0; ok && i < count; i++)
        ok = strings_add(&names, strings_at(&data->names, owners[i] - 1));
    if (ok && moved > 0 && is_first_rank())
        note("classes   keep the order that the weights have for them, and not the data's");
    ok = ok && (moved == 0 || data_renumber(data, places, &names));
    strings_free(&names);
    free(places);
    return ok;
}

// Only the first rank reads the run's folder, so it tells the others.
static bool share_names(Strings *names) {
    size_t size = names->text_size;
    char *text = ranks_broadcast(&size, sizeof size, 0) ? allocate(size, 1) : NULL;
    bool ok = text && ranks_broadcast(is_first_rank() && size ? names->text : text, size, 0);
    for (char *name = text; ok && !is_first_rank() && name < text + size; name += strlen(name) + 1)
        ok = strings_add(names, name);
    free(text);
    return ok;
}

// A run that resumes keeps its flags and the order of its classes. A new one keeps the order of its starting weights.
static bool recall_training(Trainer *trainer, Data *data) {
    Path prefix;
    Strings names = {0};
    if (trainer->options.darknet || !run_prefix(trainer, data, &prefix))
        return trainer->options.darknet;
    bool resumes = is_first_rank() && !trainer->options.run.fresh && has_checkpoint(prefix.text);
    cJSON *record = is_first_rank() && !trainer->options.run.fresh ? recall_record(prefix.text) : NULL;
    bool was_killed = strcmp(json_string(record, "state"), "running") == 0; // perhaps before its first checkpoint
    RunFlags flags = record_flags(resumes || was_killed ? record : NULL, trainer->network, false);
    bool ok = !resumes || json_take_strings(cJSON_GetObjectItem(record, "names"), &names);
    cJSON_Delete(record);
    if (is_first_rank() && !resumes && trainer->weights_path)
        (void)recall_names(trainer->weights_path, NULL, data->classes, &names); // Others are of another network.
    ok = ok && share_names(&names) && (names.count != data->classes || order_as(data, &names)) &&
         ranks_broadcast(&flags, sizeof flags, 0);
    strings_free(&names);
    trainer->overrides_changed = strcmp(flags.set, trainer->recalled.set) != 0;
    trainer->recalled = flags;
    ok = ok && (!trainer->overrides_changed || begin_call(trainer));
    data->request = training_request(trainer);
    data->index.range = data->request.range;
    return ok;
}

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
    SplitRecord start = {0};
    Path prefix;
    if (!run_prefix(trainer, data, &prefix))
        return false;
    bool resumes = !options->run.fresh && has_checkpoint(prefix.text);
    bool ok = !resumes || merge_run(&known, prefix.text, data, RECORD_OWN, 0);
    resumes &= known.pictures.count > 0 || !data->index.holds_out;
    bool has_project = ok && !resumes && project[0] && path_exists(project);
    bool inherits = !resumes && !options->darknet && trainer->weights_path;
    ok = ok && (!has_project || merge_project(&known, project, !data->index.holds_out));
    size_t recorded = known.pictures.count;
    if (ok && !resumes && data->index.holds_out)
        ok = merge_run(&known, prefix.text, data, RECORD_RESTARTED, options->seed);
    ok = ok && (!inherits || recall_weights_split(trainer->weights_path, data, &start));
    inherits = start.pictures.count > 0;
    ok = ok && record_merge(&known, &start, RECORD_OF_WEIGHTS) &&
         data_choose_sides(data, (SplitRules){&known, options->seed, .stop = stop});
    pictures_free(&known.pictures);
    pictures_free(&start.pictures);
    // Without the project's record of new images, the run's own still keeps their sides.
    if (ok && records && recorded > 0 && has_project && !inherits && data->record.pictures.count > recorded &&
        is_free_or_own(project) && !data_write_record(data, project, NULL))
        warn("%s", error_message());
    return ok;
}

// The other ranks never read the run's folder.
bool split_for_training(Trainer *trainer, Data *data, const atomic_bool *stop) {
    SplitRecord *record = &data->record;
    if (!ranks_match((uint64_t)data->index.size, "training data") || !recall_training(trainer, data) ||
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
    SplitRecord known = {0}, own = {0};
    Path prefix;
    bool recalls = weights && (!trainer->options.darknet || data->index.holds_out);
    bool ok = !recalls || (recall_weights_split(weights, data, &own) && record_merge(&known, &own, RECORD_OWN));
    pictures_free(&own.pictures);
    if (ok && known.pictures.count == 0 && data->index.holds_out && !trainer->options.all &&
        data->request.scored == SCORE_VAL)
        ok = split_as_seed_did(trainer, data, recalls && find_run(weights, &prefix) ? prefix.text : NULL);
    else if (ok)
        ok = data_choose_sides(data, (SplitRules){&known, .scores = true, .scores_all = trainer->options.all});
    bool has_record = known.pictures.count > 0;
    pictures_free(&known.pictures);
    if (ok && data->request.scored == SCORE_TEST && data->index.tests_validate)
        warn(
            "%s has no validation images, so a run chooses its best weights on these test images, and their score is a "
            "little too high",
            data->path.text);
    if (ok && data->request.scored == SCORE_TRAIN && !has_record && data->index.holds_out)
        return fail("%s has no record of its run, so its training images are not known; pass --all in place of --split",
                    weights);
    if (ok && data->trained_on > 0)
        warn("%s: the weights were trained on %d of the scored images, or on copies of them, so the score is too high",
             data->path.text, data->trained_on);
    return ok;
}

// Names that do not fit the network belong to another run. Darknet's commands go by the .data file alone.
static Data *index_with_known_names(Trainer *trainer, DataRequest request) {
    const char *weights = weights_file(trainer);
    Strings known = {0};
    if (weights && !trainer->options.darknet && recall_names(weights, NULL, trainer->network->classes, &known))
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
    if (weights && !recall_names(weights, config_path(network->config), network->classes, names)) {
        strings_free(names);
        return false;
    }
    if (names->count == 0 && trainer->hyper.start_weights[0]) // `new` wrote a .data file beside such a cfg.
        data_close(index_data(trainer, &request));
    if (names->count == 0)
        note("classes are shown by number, because there is no .names file beside the weights; --data can name them");
    return number_classes(names, network->classes);
}
