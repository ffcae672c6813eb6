#include "run/record.h"

#include "base/ledger.h"
#include "base/lines.h"

#include <stdlib.h>
#include <string.h>

enum { RECORD_VERSION = 1 };

cJSON *record_load(const char *prefix) {
    Path path = plain_or_spare(prefix, RECORD_EXTENSION);
    cJSON *record = path_exists(path.text) ? json_read(path.text) : NULL;
    if (json_number(record, "version") >= RECORD_VERSION && cJSON_IsArray(cJSON_GetObjectItem(record, "files")))
        return record;
    cJSON_Delete(record);
    return NULL;
}

typedef struct {
    cJSON *set;
    const Section *net;
} Overrides;

static bool add_override(void *context, char *line, int number) {
    (void)number;
    const Overrides *overrides = context;
    const char *key = trim(strsep(&line, "="));
    cJSON *change = json_add_object(overrides->set, key);
    json_add_string(change, "value", line ? line : "");
    json_add_string(change, "cfg", section_stated(overrides->net, key));
    return true;
}

bool record_describe(cJSON *record, const Network *network, const RunFlags *flags, const Strings *names) {
    char *cfg = config_text(network->config, "start_weights");
    json_add_number(record, "version", RECORD_VERSION);
    json_add_string(record, "cfg", cfg); // NULL counts as a lack of memory.
    free(cfg);
    json_add_strings(record, "names", names);
    cJSON *kept = json_add_object(record, "flags");
    json_add_number(kept, "epochs", flags->epochs);
    json_add_number(kept, "folds", flags->folds);
    json_add_number(kept, "patience", flags->patience);
    json_add_string(kept, "cfg_max_batches", section_stated(network->net, "max_batches"));
    Overrides overrides = {json_add_object(kept, "set"), network->net};
    return !flags->set[0] || read_text_lines(flags->set, "--set", add_override, &overrides);
}

RunFlags record_flags(const cJSON *record, const Network *network, bool only_input) {
    const cJSON *kept = cJSON_GetObjectItem(record, "flags"), *set = cJSON_GetObjectItem(kept, "set");
    const char *length = section_stated(network->net, "max_batches");
    RunFlags flags = {0};
    if (!only_input && json_number(kept, "epochs") > 0 && strcmp(json_string(kept, "cfg_max_batches"), length) == 0)
        flags.epochs = json_number(kept, "epochs");
    if (!only_input && json_number(kept, "folds") > 1 && json_number(kept, "folds") <= MOST_FOLDS)
        flags.folds = (int)json_number(kept, "folds");
    if (!only_input && json_number(kept, "patience") > 0)
        flags.patience = (int)fmin(json_number(kept, "patience"), INT32_MAX);
    // A trial of a few steps goes on to the cfg's own end.
    bool was_trial = flags.epochs == 0 && strcmp(json_string(record, "state"), "finished") == 0 &&
                     json_number(record, "max_batches") < strtod(length, NULL);
    EACH_JSON(change, set) {
        const char *key = change->string ? change->string : "";
        bool is_wanted = only_input ? is_listed("width height channels antialias letter_box pixel_range tiles "
                                                "tile_width tile_height tile_overlap whole_image",
                                                key, strlen(key))
                                    : !was_trial || strcasecmp(key, "max_batches") != 0;
        if (is_wanted && strcmp(json_string(change, "cfg"), section_stated(network->net, key)) == 0)
            append_text(flags.set, sizeof flags.set, "%s=%s\n", key, json_string(change, "value"));
    }
    return flags;
}

bool record_lists(const cJSON *record, const char *suffix) {
    const cJSON *files = cJSON_GetObjectItem(record, "files");
    EACH_JSON(file, files) {
        if (cJSON_IsString(file) && strcmp(file->valuestring, suffix) == 0)
            return true;
    }
    return false;
}

void record_add_file(cJSON *record, const char *suffix) {
    cJSON *files = cJSON_GetObjectItem(record, "files");
    if (!record_lists(record, suffix))
        json_add_string(files ? files : json_add_array(record, "files"), NULL, suffix);
}
