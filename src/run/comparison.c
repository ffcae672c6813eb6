#include "run/comparison.h"

#include "base/memory.h"
#include "base/text.h"
#include "report/page.h"
#include "run/beside.h"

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
static void add_run(cJSON *runs, const char *path, const cJSON *figures) {
    const cJSON *jobs = cJSON_GetObjectItem(figures, "jobs"),
                *job = cJSON_GetArrayItem(jobs, cJSON_GetArraySize(jobs) - 1);
    const cJSON *split = cJSON_GetObjectItem(figures, "split");
    cJSON *run = json_add_object(runs, NULL);
    Path prefix;
    (void)path_format(&prefix, "%.*s", (int)(path_extension(path) - path), path);
    json_add_string(run, "run", prefix.text);
    const char *const keys[] = {"kind", "state", "step", "epochs", "best_step", "learning"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        copy_key(run, figures, keys[i]);
    json_add_number(run, "best_score",
                    json_number(figures, "best_step") > 0 ? json_number(figures, "best_score") : NAN);
    double seconds = 0;
    EACH_JSON(part, split) seconds += part->valuedouble;
    json_add_number(run, "seconds", seconds);
    copy_key(run, job, "images_per_second");
    add_settings(json_add_object(run, "settings"), figures, job);
    cJSON *curves = json_add_object(run, "curves");
    copy_key(curves, figures, "steps");
    copy_key(curves, figures, "validations");
}

// False for a page that is no run's report.
static bool add_report(cJSON *runs, const char *path) {
    cJSON *figures = page_read(path);
    bool is_run = cJSON_GetArraySize(cJSON_GetObjectItem(figures, "jobs")) > 0;
    if (is_run)
        add_run(runs, path, figures);
    cJSON_Delete(figures);
    return is_run;
}

static bool add_entry(void *runs, const char *path, int type) {
    (void)type;
    if (strcmp(path_extension(path), ".html") == 0 && cJSON_GetArraySize(runs) <= MOST_RUNS)
        (void)add_report(runs, path);
    return true;
}

static bool add_folder(cJSON *runs, const char *folder) {
    Path home;
    int before = cJSON_GetArraySize(runs);
    return path_without_end_slashes(&home, folder) && each_entry(home.text, add_entry, runs) &&
           cJSON_GetArraySize(runs) > before;
}

static bool add_path(cJSON *runs, const char *path) {
    Path page, stem;
    if (is_folder(path))
        return add_folder(runs, path);
    if (path_format(&page, "%s" SPARING_INFIX ".html", path) && add_report(runs, page.text))
        return true;
    if (path_format(&page, "%s.html", path) && add_report(runs, page.text))
        return true;
    if (strcmp(path_extension(path), ".cfg") == 0 && path_format(&page, "backup/%s.html", path_stem(path).text) &&
        add_report(runs, page.text))
        return true;
    // Some of a run's files have two extensions, and a name with an underscore may also be another run's.
    for (stem = path_with_suffix(path, ""); *path_extension(stem.text);) {
        stem.text[path_extension(stem.text) - stem.text] = '\0';
        if (path_format(&page, "%s.html", stem.text) && add_report(runs, page.text))
            return true;
    }
    return path_exists(path) && find_beside(path, NULL, ".html", &page) && add_report(runs, page.text);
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
        ok = add_path(runs, paths[i]) ||
             fail("%s: there is no report of a run here; give a run's folder, or its .html or .weights file", paths[i]);
        if (ok && cJSON_GetArraySize(runs) > MOST_RUNS)
            ok = fail("there are more than the limit of %d runs; name fewer", MOST_RUNS);
    }
    if (ok)
        keep_differences(runs);
    ok = ok && (!page || (may_replace(page, PAGE_MARK "\n{\"runs\":", "choose another name with --out") &&
                          page_write(page, figures)));
    EACH_JSON(run, runs) cJSON_DeleteItemFromObject(run, "curves");
    char *text = ok ? json_text(runs, false) : NULL;
    cJSON_Delete(figures);
    return text;
}
