#include "run/comparison.h"

#include "base/ledger.h"
#include "base/memory.h"
#include "base/text.h"
#include "report/page.h"
#include "run/beside.h"
#include "run/migration.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RUNS = 1000 };

static void copy_key(cJSON *to, const cJSON *from, const char *key) {
    const cJSON *value = cJSON_GetObjectItem(from, key);
    json_add(to, key, value ? cJSON_Duplicate(value, true) : cJSON_CreateNull());
}

static void add_settings(cJSON *settings, const cJSON *figures, const cJSON *job) {
    char *schedule = copy_string(json_string(job, "schedule")), *rest = schedule;
    for (char *word; (word = strsep(&rest, " "));) {
        const char *key = strsep(&word, "=");
        if (word)
            json_add_string(settings, key, word);
    }
    free(schedule);
    const cJSON *setup = cJSON_GetObjectItem(figures, "setup");
    EACH_JSON(item, setup) {
        if (item->string)
            copy_key(settings, setup, item->string);
    }
    copy_key(settings, figures, "parameters");
    const char *const keys[] = {"seed", "data", "device", "threads", "ranks"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        copy_key(settings, job, keys[i]);
}

// The curves are only for the page.
static void add_run(cJSON *runs, const char *prefix, const cJSON *figures) {
    const cJSON *jobs = cJSON_GetObjectItem(figures, "jobs"),
                *job = cJSON_GetArrayItem(jobs, cJSON_GetArraySize(jobs) - 1);
    const cJSON *split = cJSON_GetObjectItem(figures, "split");
    cJSON *run = json_add_object(runs, NULL);
    json_add_string(run, "run", prefix);
    const char *const keys[] = {"kind", "state", "step", "epochs", "best_step", "learning"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        copy_key(run, figures, keys[i]);
    json_add_number(run, "best_score",
                    json_number(figures, "best_step") > 0 ? json_number(figures, "best_score") : NAN);
    copy_key(run, cJSON_GetObjectItem(figures, "score"), "interval");
    double seconds = 0;
    EACH_JSON(part, split) seconds += part->valuedouble;
    json_add_number(run, "seconds", seconds);
    copy_key(run, job, "images_per_second");
    add_settings(json_add_object(run, "settings"), figures, job);
    cJSON *curves = json_add_object(run, "curves");
    copy_key(curves, figures, "steps");
    copy_key(curves, figures, "validations");
}

// False where there is no run.
static bool add_prefix(cJSON *runs, const char *prefix) {
    cJSON *record = recall_record(prefix);
    bool is_run = cJSON_HasObjectItem(record, "step");
    if (is_run)
        add_run(runs, prefix, record);
    cJSON_Delete(record);
    return is_run;
}

// Every run has a history, even one of an earlier release.
static bool add_entry(void *runs, const char *path, int type) {
    (void)type;
    Path prefix;
    if (strcmp(path_extension(path), ".csv") == 0 && cJSON_GetArraySize(runs) <= MOST_RUNS && find_run(path, &prefix) &&
        same_file(path, plain_or_spare(prefix.text, ".csv").text))
        (void)add_prefix(runs, prefix.text);
    return true;
}

static bool add_path(cJSON *runs, const char *path) {
    Path prefix;
    int before = cJSON_GetArraySize(runs);
    if (is_folder(path))
        return path_without_end_slashes(&prefix, path) && each_entry(prefix.text, add_entry, runs) &&
               cJSON_GetArraySize(runs) > before;
    if (strcmp(path_extension(path), ".cfg") == 0 &&
        path_format(&prefix, "%s/backup/%s", path_folder(path).text, path_stem(path).text) &&
        (add_prefix(runs, path_with_suffix("backup/", path_stem(path).text).text) || add_prefix(runs, prefix.text)))
        return true;
    // Some of a run's files have two extensions, and a name with an underscore may also be another run's.
    for (prefix = path_with_suffix(path, ""); !add_prefix(runs, prefix.text);
         *(char *)path_extension(prefix.text) = '\0')
        if (!*path_extension(prefix.text))
            return path_exists(path) && find_run(path, &prefix) && add_prefix(runs, prefix.text);
    return true;
}

// Each run gets a number for its validation images. Unknown ones count as different.
static void mark_images(cJSON *runs) {
    int sets = 0, scored = 0;
    EACH_JSON(run, runs) {
        const char *own = json_string(cJSON_GetObjectItem(run, "settings"), "validation_images");
        const cJSON *first = runs->child;
        while (first != run &&
               (!own[0] || strcmp(own, json_string(cJSON_GetObjectItem(first, "settings"), "validation_images")) != 0))
            first = first->next;
        bool has_score = json_number(run, "best_step") > 0;
        scored += has_score;
        json_add_number(run, "image_set",
                        !has_score                                               ? NAN
                        : first == run || isnan(json_number(first, "image_set")) ? ++sets
                                                                                 : json_number(first, "image_set"));
    }
    if (sets > 1)
        warn("these %d scores are from %d different sets of validation images, so they cannot be compared; `trainer "
             "compare MODEL MODEL --data PATH` scores two models on the same images",
             scored, sets);
}

static bool is_common(const cJSON *runs, const cJSON *setting) {
    EACH_JSON(run, runs) {
        const cJSON *other = cJSON_GetObjectItemCaseSensitive(cJSON_GetObjectItem(run, "settings"), setting->string);
        if (!cJSON_Compare(other, setting, true))
            return false;
    }
    return true;
}

// Afterwards every run has the same keys there, with null for a setting that it lacks.
static void keep_differences(cJSON *runs) {
    cJSON *keys = cJSON_CreateObject();
    EACH_JSON(run, runs) {
        const cJSON *settings = cJSON_GetObjectItem(run, "settings");
        EACH_JSON(setting, settings) {
            if (!cJSON_HasObjectItem(keys, setting->string) && !is_common(runs, setting))
                json_add_bool(keys, setting->string, true);
        }
    }
    EACH_JSON(run, runs) {
        cJSON *differences = cJSON_CreateObject();
        EACH_JSON(key, keys) copy_key(differences, cJSON_GetObjectItem(run, "settings"), key->string);
        json_add(run, "settings", differences);
    }
    cJSON_Delete(keys);
}

char *compare_runs(const char *const *paths, int count, const char *page) {
    cJSON *figures = cJSON_CreateObject(), *runs = json_add_array(figures, "runs");
    json_add_string(figures, "page", "compare");
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        ok = add_path(runs, paths[i]) || fail("%s: there is no record of a run here; give a run's folder, or one of "
                                              "its files. To score two models, add --data",
                                              paths[i]);
        if (ok && cJSON_GetArraySize(runs) > MOST_RUNS)
            ok = fail("there are more than the limit of %d runs; name fewer", MOST_RUNS);
    }
    if (ok) {
        mark_images(runs);
        keep_differences(runs);
    }
    ok = ok && (!page || (is_no_model(page) && page_write(page, figures)));
    EACH_JSON(run, runs) cJSON_DeleteItemFromObject(run, "curves");
    char *text = ok ? json_text(runs, false) : NULL;
    cJSON_Delete(figures);
    return text;
}
