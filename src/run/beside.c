#include "run/beside.h"

#include "base/ledger.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/names.h"
#include "formats/safetensors.h"
#include "run/migration.h"
#include "run/model_file.h"

#include <stdlib.h>
#include <string.h>

// <base>_best.weights and the others, or <base>.safetensors. A .weights.old is from before the run that is there now.
static bool find_prefix(const char *weights, const char *cfg, const char *extension, Path *prefix) {
    Path stems[] = {path_stem(weights), path_stem(weights), path_stem(cfg ? cfg : weights)};
    char *suffix = strrchr(stems[1].text, '_');
    stems[1].text[suffix ? suffix - stems[1].text : 0] = '\0';
    if (strcmp(path_extension(stems[0].text), SPARING_INFIX) == 0)
        stems[0] = path_stem(stems[0].text);
    for (int i = 0; i < COUNT_OF(stems) && !strstr(path_name(weights), ".weights.old"); i++)
        if (path_format(prefix, "%s/%s", path_folder(weights).text, stems[i].text) &&
            path_exists(plain_or_spare(prefix->text, extension).text))
            return true;
    return false;
}

bool find_run(const char *weights, Path *prefix) {
    const char *const extensions[] = {RECORD_EXTENSION, ".split", ".checkpoint", ".html"};
    for (int i = 0; i < COUNT_OF(extensions); i++)
        if (find_prefix(weights, NULL, extensions[i], prefix))
            return true;
    return false;
}

cJSON *record_of_weights(const char *weights) {
    Path prefix;
    return find_prefix(weights, NULL, RECORD_EXTENSION, &prefix) ? record_load(prefix.text) : NULL;
}

static cJSON *metadata_of(const char *weights) {
    return is_safetensors_file(weights) ? model_metadata(weights) : NULL;
}

bool recall_names(const char *weights, const char *cfg, int classes, Strings *names) {
    cJSON *metadata = metadata_of(weights), *parsed = cJSON_Parse(json_string(metadata, "names"));
    Path prefix;
    bool has_file = !metadata && find_prefix(weights, cfg, ".names", &prefix);
    cJSON *record = metadata || has_file ? NULL : record_of_weights(weights);
    Path source = has_file ? plain_or_spare(prefix.text, ".names") : path_with_suffix(weights, "");
    bool ok = has_file ? read_names(source.text, names)
                       : json_take_strings(record ? cJSON_GetObjectItem(record, "names") : parsed, names);
    cJSON_Delete(metadata);
    cJSON_Delete(parsed);
    cJSON_Delete(record);
    return ok && (names->count == 0 || names->count == classes ||
                  fail("%s: there are %d names for the network's %d classes; fix the file, or name others with --data",
                       source.text, names->count, classes));
}

// Those of a run were chosen for its best weights, so they do not suit the early ones.
bool recall_thresholds(const char *weights, int classes, float **thresholds) {
    const char *suffix = strrchr(path_name(weights), '_');
    bool is_result = suffix && is_listed("_best.weights _final.weights", suffix, strlen(suffix));
    cJSON *metadata = metadata_of(weights), *parsed = cJSON_Parse(json_string(metadata, "thresholds"));
    cJSON *record = is_result ? record_of_weights(weights) : NULL;
    const cJSON *list = record ? cJSON_GetObjectItem(cJSON_GetObjectItem(record, "score"), "thresholds") : parsed;
    bool is_known = classes > 0 && cJSON_GetArraySize(list) == classes;
    float *next = *thresholds = is_known ? allocate((size_t)classes, sizeof(float)) : NULL;
    EACH_JSON(item, list) {
        if (next)
            *next++ = (float)item->valuedouble;
    }
    cJSON_Delete(metadata);
    cJSON_Delete(parsed);
    cJSON_Delete(record);
    return !is_known || *thresholds;
}

// Only with its thumbnail can the copies of an image that is gone be known. Any record that has its content may give
// it.
static bool borrow_thumbnails(const char *model, Pictures *pictures) {
    SplitRecord beside = {0};
    Map places = {0};
    Path prefix;
    if (find_run(model, &prefix))
        (void)record_read(plain_or_spare(prefix.text, ".split").text, false, &beside);
    bool ok = true;
    for (int i = 0; ok && i < (int)beside.pictures.count; i++)
        ok = map_put(&places, beside.pictures.items[i].content, i);
    for (Picture *picture = pictures->items; ok && picture < pictures->items + pictures->count; picture++) {
        int place = map_get(&places, picture->content);
        Side side = picture->side;
        *picture = place >= 0 ? beside.pictures.items[place] : *picture;
        picture->side = side;
    }
    map_free(&places);
    pictures_free(&beside.pictures);
    return ok;
}

bool recall_weights_split(const char *weights, const Data *data, SplitRecord *record) {
    Path prefix;
    if (!is_safetensors_file(weights))
        return !find_run(weights, &prefix) || recall_split(prefix.text, data, false, record);
    cJSON *metadata = metadata_of(weights);
    bool ok = model_pictures(metadata, &record->pictures) && borrow_thumbnails(weights, &record->pictures);
    cJSON_Delete(metadata);
    return ok;
}
