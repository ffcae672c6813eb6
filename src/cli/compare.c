#include "cli/cli.h"

#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <string.h>

static const Flag FLAGS[] = {{"out", "FILE.html", "the page to write (default: compare.html)", NULL}, {0}};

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

static void print_runs(const cJSON *runs) {
    printf("%14s %9s %9s %12s  %-11s  %-8s  run, and below it the settings that differ\n", "best score", "at step",
           "steps", "time", "learning", "state");
    EACH_JSON(run, runs) {
        if (isnan(json_number(run, "best_score")))
            printf("%14s %9s", "-", "-");
        else
            printf("%7s %.4f %9.0f", strcmp(json_string(run, "kind"), "detector") == 0 ? "mAP@0.5" : "top-1",
                   json_number(run, "best_score"), json_number(run, "best_step"));
        printf(" %9.0f %12s  %-11s  %-8s  %s\n", json_number(run, "step"),
               format_duration(json_number(run, "seconds")).text, printable(json_string(run, "learning")),
               printable(json_string(run, "state")), printable(json_string(run, "run")));
        print_settings(cJSON_GetObjectItem(run, "settings"));
    }
}

static TrainerStatus compare(Trainer *trainer, const Arguments *arguments) {
    const char *json, *page = flag_value(arguments, "out") ? flag_value(arguments, "out") : "compare.html";
    if (trainer_compare(trainer, arguments->words, arguments->word_count, page, &json) != TRAINER_OK)
        return TRAINER_ERROR;
    if (arguments->json) {
        puts(json);
        return TRAINER_OK;
    }
    cJSON *runs = cJSON_Parse(json);
    if (!runs) {
        error_set("out of memory");
        return TRAINER_ERROR;
    }
    print_runs(runs);
    printf("page      %s\n", printable(page));
    cJSON_Delete(runs);
    return TRAINER_OK;
}

const Command compare_command = {.name = "compare",
                                 .words = "RUN...",
                                 .summary = "Put runs side by side, with the settings in which they differ",
                                 .run = compare,
                                 .options = "threads",
                                 .flags = FLAGS};
