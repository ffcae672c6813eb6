#include "cli/cli.h"

#include "base/ledger.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <string.h>

static const Flag FLAGS[] = {
    {"out", "FILE.html", "the page to write (default: compare.html)", NULL},
    {"data", "PATH", "score two MODELs on these images, without those that either was trained on", "data"},
    {0}};

enum { LINE_COLUMNS = 120, SETTINGS_INDENT = 6 };

// Under the run's row, on as many lines as they need.
static void print_settings(const cJSON *settings) {
    int column = 0;
    EACH_JSON(setting, settings) {
        char text[PATH_MAX];
        if (cJSON_IsNumber(setting))
            snprintf(text, sizeof text, "%s=%.15g", setting->string, setting->valuedouble);
        else if (cJSON_IsString(setting))
            snprintf(text, sizeof text, strchr(setting->valuestring, ' ') ? "%s=\"%s\"" : "%s=%s", setting->string,
                     setting->valuestring);
        else
            continue;
        if (column > 0 && column + (int)strlen(text) >= LINE_COLUMNS) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%s", column ? 2 : SETTINGS_INDENT, "", printable(text));
    }
    if (column > 0)
        putchar('\n');
}

static ShortText interval_of(const cJSON *object) {
    const cJSON *low = cJSON_GetArrayItem(cJSON_GetObjectItem(object, "interval"), 0);
    ShortText text = {"-"};
    if (cJSON_IsNumber(low) && low->next)
        snprintf(text.text, sizeof text.text, "%.3f to %.3f", low->valuedouble, low->next->valuedouble);
    return text;
}

static void print_models(const cJSON *result) {
    const cJSON *classes = cJSON_GetObjectItem(result, "classes"), *models = cJSON_GetObjectItem(result, "models");
    bool detector = strcmp(json_string(result, "metric"), "map50") == 0;
    const char *things = detector ? "boxes" : "images", *metric = detector ? "mAP@0.5" : "top-1";
    printf("%8s %8s %8s  class\n", things, "first", "second");
    EACH_JSON(row, classes)
    printf("%8.0f %8.4f %8.4f  %s\n", json_number(row, things), json_number(row, "first"), json_number(row, "second"),
           printable(json_string(row, "name")));
    EACH_JSON(model, models)
    printf("%-9s %s %.4f (95%% interval %s), %s\n", model->next ? "first" : "second", metric,
           json_number(model, "score"), interval_of(model).text, printable(json_string(model, "model")));
    printf(
        "images    %.0f of the classes that both know; %.0f others were left out, since a model was trained on them\n",
        json_number(result, "images"), json_number(result, "left_out"));
    printf("change    %+.4f from the first to the second (95%% interval %s)\n", json_number(result, "difference"),
           interval_of(result).text);
    if (json_string(result, "better")[0])
        printf("verdict   %s is better\n", printable(json_string(result, "better")));
    else
        puts("verdict   these images cannot tell which is better; more images might");
}

static void print_runs(const cJSON *runs) {
    printf("%14s %15s %9s %9s %12s  %-11s  %-8s  run, and below it the settings that differ\n", "best score",
           "95% interval", "at step", "steps", "time", "learning", "state");
    EACH_JSON(run, runs) {
        if (isnan(json_number(run, "best_score")))
            printf("%14s %15s %9s", "-", "-", "-");
        else
            printf("%7s %.4f %15s %9.0f", strcmp(json_string(run, "kind"), "detector") == 0 ? "mAP@0.5" : "top-1",
                   json_number(run, "best_score"), interval_of(run).text, json_number(run, "best_step"));
        printf(" %9.0f %12s  %-11s  %-8s  %s\n", json_number(run, "step"),
               format_duration(json_number(run, "seconds")).text, printable(json_string(run, "learning")),
               printable(json_string(run, "state")), printable(json_string(run, "run")));
        print_settings(cJSON_GetObjectItem(run, "settings"));
    }
}

static TrainerStatus compare(Trainer *trainer, const Arguments *arguments) {
    const char *json, *page = flag_value(arguments, "out") ? flag_value(arguments, "out") : "compare.html";
    bool scores = flag_value(arguments, "data") != NULL, is_named = flag_value(arguments, "out") != NULL;
    if (scores && (arguments->word_count != 2 || is_named))
        return usage_error("with --data, name two models and no --out");
    if (!scores && !is_named && !claim_file(page, "choose a name with --out"))
        return TRAINER_ERROR;
    TrainerStatus status = scores ? trainer_compare_models(trainer, arguments->words[0], arguments->words[1], &json)
                                  : trainer_compare(trainer, arguments->words, arguments->word_count, page, &json);
    if (status != TRAINER_OK)
        return status;
    if (arguments->json) {
        puts(json);
        return TRAINER_OK;
    }
    cJSON *runs = cJSON_Parse(json);
    if (!runs) {
        error_set("out of memory");
        return TRAINER_ERROR;
    }
    (scores ? print_models : print_runs)(runs);
    if (!scores)
        printf("page      %s\n", printable(page));
    cJSON_Delete(runs);
    return TRAINER_OK;
}

const Command compare_command = {.name = "compare",
                                 .words = "RUN|MODEL...",
                                 .summary = "Put runs side by side, or with --data test which of two models is better",
                                 .run = compare,
                                 .options = "split nms " DEVICE_OPTIONS,
                                 .flags = FLAGS};
