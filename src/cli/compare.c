#include "cli/cli.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

static const Flag FLAGS[] = {{"out", "FILE.html", "the page to write (default: compare.html)", NULL}, {0}};

static void print_settings(const cJSON *settings) {
    EACH_JSON(setting, settings) {
        if (cJSON_IsNumber(setting))
            printf("  %s=%.15g", printable(setting->string), setting->valuedouble);
        else if (cJSON_IsString(setting))
            printf(strchr(setting->valuestring, ' ') ? "  %s=\"%s\"" : "  %s=%s", printable(setting->string),
                   printable(setting->valuestring));
    }
}

// The names and the settings come last, where their widths cannot push the figures out of line.
static void print_runs(const cJSON *runs) {
    int width = 3;
    EACH_JSON(run, runs) width = MAX(width, (int)strlen(json_string(run, "run")));
    printf("%10s %9s %9s %12s  %-11s  %-8s  %-*s  settings that differ\n", "best score", "at step", "steps", "time",
           "learning", "state", width, "run");
    EACH_JSON(run, runs) {
        if (isnan(json_number(run, "best_score")))
            printf("%10s %9s", "-", "-");
        else
            printf("%10.4f %9.0f", json_number(run, "best_score"), json_number(run, "best_step"));
        printf(" %9.0f %12s  %-11s  %-8s  %-*s", json_number(run, "step"),
               format_duration(json_number(run, "seconds")).text, printable(json_string(run, "learning")),
               printable(json_string(run, "state")), width, printable(json_string(run, "run")));
        print_settings(cJSON_GetObjectItem(run, "settings"));
        putchar('\n');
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
                                 .flags = FLAGS};
