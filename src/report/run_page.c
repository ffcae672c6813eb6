#include "report/run_page.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "report/page.h"

#include <stdlib.h>
#include <sys/utsname.h>

static void add_command(cJSON *words) {
    FILE *stream = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    for (size_t capacity = 0; stream && getdelim(&word, &capacity, '\0', stream) > 0;)
        json_add_string(words, NULL, word);
    free(word);
    if (stream)
        fclose(stream);
}

static void describe_job(cJSON *job, const RunFacts *facts) {
    struct utsname system = {0};
    (void)uname(&system);
    char software[256], seed[24]; // A seed may have more digits than JavaScript's numbers.
    snprintf(software, sizeof software, "trainer %s, compiler %s, %s %s %s", TRAINER_VERSION, __VERSION__,
             system.sysname, system.release, system.machine);
    snprintf(seed, sizeof seed, "%llu", (unsigned long long)facts->seed);
    json_add_number(job, "started", read_clock(CLOCK_REALTIME));
    json_add_string(job, "host", system.nodename);
    json_add_string(job, "device", facts->engine->name);
    json_add_string(job, "device_name", facts->engine->info.name);
    json_add_string(job, "libraries", facts->engine->info.libraries);
    json_add_string(job, "fallback_reason", facts->engine->fallback_reason);
    json_add_number(job, "threads", facts->budget->threads);
    json_add_number(job, "ranks", ranks()->count);
    json_add_string(job, "threads_source", facts->budget->source);
    json_add_string(job, "software", software);
    json_add_string(job, "seed", seed);
    json_add_string(job, "data", facts->data->description);
    json_add_string(job, "schedule", facts->schedule);
    add_command(json_add_array(job, "command"));
}

void run_page_open(RunPage *page, const RunFacts *facts, int64_t first_step, bool resumed) {
    cJSON *figures = resumed ? json_read(path_with_suffix(facts->prefix, ".report.json").text) : NULL;
    if (!cJSON_IsArray(cJSON_GetObjectItem(figures, "jobs"))) {
        cJSON_Delete(figures);
        figures = cJSON_CreateObject();
        json_add_array(figures, "jobs");
    }
    page->figures = figures;
    page->job = json_add_object(cJSON_GetObjectItem(figures, "jobs"), NULL);
    json_add_number(page->job, "first_step", first_step);
    describe_job(page->job, facts);
    json_add_string(figures, "kind", facts->engine->network->detector ? "detector" : "classifier");
    json_add_string(figures, "name", path_name(facts->prefix));
    json_add_number(figures, "max_batches", facts->max_batches);
    json_add_number(figures, "batch", facts->batch);
    json_add_number(figures, "parameters", facts->engine->network->learned_count);
}

void run_page_score(RunPage *page, const TrainerScore *score, int64_t step) {
    cJSON *object = json_add_object(page->figures, "score"), *classes = json_add_array(object, "classes");
    json_add_number(object, "step", step);
    json_add_number(object, "images", score->images);
    for (const TrainerClassScore *one = score->classes; one < score->classes + score->class_count; one++) {
        const double cells[] = {(double)one->truths, one->recall, one->precision, one->ap50, one->ap50_95};
        cJSON *row = json_add_array(classes, NULL);
        json_add_string(row, NULL, one->name);
        for (int i = 0; i < COUNT_OF(cells) - (score->detector ? 0 : 2); i++)
            json_add_number(row, NULL, cells[i]);
    }
    // Cells and their counts, in pairs, since most of a large matrix is empty.
    cJSON *confusion = score->confusion ? json_add_array(object, "confusion") : NULL;
    for (int cell = 0; score->confusion && cell < score->class_count * score->class_count; cell++)
        if (score->confusion[cell] > 0) {
            json_add_number(confusion, NULL, cell);
            json_add_number(confusion, NULL, score->confusion[cell]);
        }
}

static void add_sample(cJSON *figures, const char *key, const HistorySample *sample) {
    char *csv = text_written_by(write_sample, sample);
    json_add_string(figures, key, csv); // NULL counts as a lack of memory.
    free(csv);
}

bool run_page_write(RunPage *page, const RunFacts *facts, const Snapshot *now, const History *history,
                    const JobSummary *summary, const char *state, const char *reason) {
    const TrainerRun *run = &summary->run;
    json_add_number(page->job, "last_step", now->step);
    json_add_number(page->job, "seconds", run->seconds);
    json_add_number(page->job, "images_per_second", run->images_per_second);
    json_add_number(page->job, "cores_used", run->cores_used);
    json_add_number(page->job, "peak_bytes", peak_resident_bytes());
    json_add_string(page->job, "bottleneck", run->bottleneck);
    json_add_string(page->job, "verdict", summary->verdict);
    cJSON *figures = page->figures, *split = json_add_object(figures, "split");
    for (int i = 0; i < SPLIT_COUNT; i++)
        json_add_number(split, SPLIT_NAMES[i], history->earlier_parts[i] + run->split[i].seconds);
    json_add_string(figures, "state", state);
    json_add_string(figures, "reason", reason);
    json_add_number(figures, "written", read_clock(CLOCK_REALTIME));
    json_add_number(figures, "step", now->step);
    json_add_number(figures, "epochs", (double)now->seen / split_size(facts->data->train));
    json_add_number(figures, "best_step", now->best_step);
    json_add_number(figures, "best_score", now->best_score);
    add_sample(figures, "steps", &history->steps);
    add_sample(figures, "validations", &history->validations);
    bool kept = json_save(path_with_suffix(facts->prefix, ".report.json").text, figures);
    bool shown = page_write(path_with_suffix(facts->prefix, ".html").text, figures);
    if (!(kept && shown) && !page->warned)
        warn("%s; training goes on, but its report may be out of date", error_message());
    page->warned |= !(kept && shown);
    return shown;
}
