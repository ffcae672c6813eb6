// Puts several runs side by side, or scores two models on the same images.
#include "api/evaluate.h"
#include "api/origin.h"
#include "base/memory.h"
#include "dataset/names.h"
#include "formats/safetensors.h"
#include "run/beside.h"
#include "run/comparison.h"
#include "runtime/devices.h"

#include <stdlib.h>

typedef struct {
    const char *path;
    Trainer *trainer;
    Results results;
} Rival;

// Its Trainer borrows the options.
static bool open_rival(Rival *rival, const Options *options) {
    Trainer *trainer = rival->trainer = trainer_new();
    if (trainer)
        trainer->options = *options;
    return trainer && trainer_load(trainer, rival->path, NULL) == TRAINER_OK && begin_host_call(trainer) &&
           recall_names(rival->path, NULL, trainer->network->classes, &trainer->names);
}

// Gives the data the classes of `own`, and leaves out those that `other` does not know.
static bool take_classes(Data *data, const Rival *own, const Rival *other) {
    int *places = allocate(2 * (size_t)data->classes, sizeof *places), *others = places ? places + data->classes : NULL;
    bool ok = places && match_names(&data->names, &own->trainer->names, places) &&
              match_names(&data->names, &other->trainer->names, others),
         is_shared = false;
    for (int i = 0; ok && i < data->classes; i++)
        is_shared |= (places[i] = others[i] < 0 ? -1 : places[i]) >= 0;
    ok = ok &&
         (is_shared || fail("%s: none of its classes, such as \"%s\", is known to both models; give the classes "
                            "the names that they had in training",
                            data->path.text, strings_at(&data->names, 0))) &&
         data_renumber(data, places, &own->trainer->names);
    data->index.range = own->trainer->hyper.pixel_range;
    free(places);
    return ok;
}

static bool choose_unseen(Data *data, const Rival rivals[2], int *left_out) {
    SplitRecord known = {0}, own = {0};
    bool ok = true;
    for (int i = 0; ok && i < 2; i++)
        ok = recall_weights_split(rivals[i].path, data, &own) && record_merge(&known, &own, RECORD_OF_WEIGHTS);
    ok = ok && data_choose_sides(data, (SplitRules){&known, .scores = true, .scores_all = true});
    pictures_free(&known.pictures);
    pictures_free(&own.pictures);
    int kept = 0;
    for (int i = 0; ok && i < data->index.size; i++) {
        bool was_trained = data->record.pictures.count > 0 && data->record.pictures.items[i].is_inherited;
        *left_out += was_trained && data->index.entries[i].side == (data->index.holds_out ? SIDE_TRAIN : SIDE_VAL);
        data->sides[i] = was_trained ? SIDE_NONE : data->sides[i];
        kept += data->sides[i] == SIDE_VAL;
    }
    return ok &&
           (kept > 0 || *left_out == 0 ||
            fail("%s: one model or the other was trained on each of these %d images; give --data other images",
                 data->path.text, *left_out)) &&
           data_take_sides(data);
}

// Only one model at a time has the device.
static bool score_rival(Rival *rival, const Data *data) {
    Trainer *trainer = rival->trainer;
    bool ok = begin_network_call(trainer) && load_inference_weights(trainer) &&
              score_data(trainer, data, NULL, &rival->results);
    engine_close(&trainer->engine);
    return ok;
}

static bool add_classes(cJSON *list, const Rival rivals[2]) {
    const Trainer *first = rivals[0].trainer, *second = rivals[1].trainer;
    int *places = allocate((size_t)first->names.count, sizeof *places);
    bool ok = places && match_names(&first->names, &second->names, places);
    for (int i = 0; ok && i < first->names.count; i++) {
        if (first->score.classes[i].truths == 0)
            continue;
        const TrainerClassScore *a = &first->score.classes[i], *b = &second->score.classes[places[i]];
        cJSON *row = json_add_object(list, NULL);
        json_add_string(row, "name", a->name);
        json_add_number(row, first->score.detector ? "boxes" : "images", a->truths);
        json_add_figure(row, "first", first->score.detector ? a->ap50 : a->recall);
        json_add_figure(row, "second", first->score.detector ? b->ap50 : b->recall);
    }
    free(places);
    return ok;
}

static char *describe_rivals(const Rival rivals[2], int left_out) {
    const TrainerScore *first = &rivals[0].trainer->score, *second = &rivals[1].trainer->score;
    cJSON *object = cJSON_CreateObject(), *models = json_add_array(object, "models");
    for (int i = 0; i < 2; i++) {
        cJSON *model = json_add_object(models, NULL);
        json_add_string(model, "model", rivals[i].path);
        json_add_figure(model, "score", headline(i ? second : first));
        json_add_interval(model, "interval", (i ? second : first)->interval);
    }
    double interval[2];
    paired_interval(&rivals[0].results, &rivals[1].results, interval);
    json_add_string(object, "metric", first->detector ? "map50" : "top1");
    json_add_number(object, "images", first->images);
    json_add_number(object, "left_out", left_out);
    json_add_figure(object, "difference", headline(second) - headline(first));
    json_add_interval(object, "interval", interval);
    json_add(object, "better",
             interval[0] > 0 || interval[1] < 0 ? cJSON_CreateString(rivals[interval[0] > 0].path)
                                                : cJSON_CreateNull());
    char *text = add_classes(json_add_array(object, "classes"), rivals) ? json_text(object, false) : NULL;
    cJSON_Delete(object);
    return text;
}

static Data *open_shared_data(const Rival rivals[2], int *left_out) {
    const Trainer *first = rivals[0].trainer;
    if (first->network->detector != rivals[1].trainer->network->detector) {
        error_set("of %s and %s, one is a classifier and one is a detector; name two of one kind", rivals[0].path,
                  rivals[1].path);
        return NULL;
    }
    DataRequest request = data_request(first, false, true);
    request.classes = 0;
    Data *data = data_index(first->options.data, &request, NULL);
    if (data && take_classes(data, &rivals[0], &rivals[1]) && choose_unseen(data, rivals, left_out))
        return data;
    data_close(data);
    return NULL;
}

static char *compare_models(const Options *options, const char *const *paths) {
    Rival rivals[] = {{.path = paths[0]}, {.path = paths[1]}};
    int left_out = 0;
    Data *data =
        open_rival(&rivals[0], options) && open_rival(&rivals[1], options) ? open_shared_data(rivals, &left_out) : NULL;
    bool ok = data && score_rival(&rivals[0], data) && take_classes(data, &rivals[1], &rivals[0]) &&
              score_rival(&rivals[1], data);
    char *text = ok ? describe_rivals(rivals, left_out) : NULL;
    data_close(data);
    for (int i = 0; i < 2 && rivals[i].trainer; i++) {
        rivals[i].trainer->options = (Options){0};
        results_free(&rivals[i].results);
        trainer_free(rivals[i].trainer);
    }
    return text;
}

TrainerStatus trainer_compare(Trainer *trainer, const char *const *paths, int count, const char *page,
                              const char **json) {
    drop_results(trainer);
    *json = trainer->text = compare_runs(paths, count, page);
    return status_of(*json != NULL);
}

TrainerStatus trainer_compare_models(Trainer *trainer, const char *first, const char *second, const char **json) {
    drop_results(trainer);
    *json = NULL;
    if (!trainer->options.data || !is_safetensors_file(first) || !is_safetensors_file(second)) {
        error_set("to score two models on the same images, name their .safetensors files, and the images with --data");
        return TRAINER_USAGE;
    }
    *json = trainer->text = compare_models(&trainer->options, (const char *[]){first, second});
    return status_of(*json != NULL);
}
