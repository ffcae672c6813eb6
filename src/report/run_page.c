#include "report/run_page.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "loader/augment.h"
#include "model/flop.h"
#include "report/score_page.h"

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

// For `trainer compare`, which also takes the schedule, the seed and the data from the job.
static void describe_setup(cJSON *setup, const RunFacts *facts) {
    const Network *network = facts->engine->network;
    char text[256];
    uint64_t layers = 0;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        layers = 31 * layers + layer_fingerprint(layer);
    snprintf(text, sizeof text, "%d layers, %.3g GFLOP (%04x)", network->layer_count, network_flop(network) / 1e9,
             (uint16_t)layers);
    json_add_string(setup, "network", text);
    snprintf(text, sizeof text, "%dx%dx%d", network->input.w, network->input.h, network->input.c);
    json_add_string(setup, "input", text);
    snprintf(text, sizeof text, "%d", network_frozen_layers(network, 1));
    json_add_string(setup, "frozen_layers", text);
    describe_augmentation(facts->augmentation, network->detector, text, sizeof text);
    json_add_string(setup, "augmentation", text);
    json_add_string(setup, "start_weights", facts->weights ? facts->weights : "none");
    json_add_string(setup, "training_images", facts->data->train->source);
    const Split *valid = facts->data->valid;
    uint64_t scored;
    if (valid && split_fingerprint(valid, &scored)) {
        snprintf(text, sizeof text, "%d (%08x)", valid->size, (uint32_t)(scored ^ split_sample_fingerprint(valid)));
        json_add_string(setup, "validation_images", text);
    }
}

void run_page_open(RunPage *page, const RunFacts *facts, int64_t first_step) {
    cJSON *figures = facts->record;
    if (!cJSON_IsArray(cJSON_GetObjectItem(figures, "jobs")))
        json_add_array(figures, "jobs");
    page->figures = figures;
    page->job = json_add_object(cJSON_GetObjectItem(figures, "jobs"), NULL);
    json_add_number(page->job, "first_step", first_step);
    describe_job(page->job, facts);
    describe_setup(json_add_object(figures, "setup"), facts);
    json_add_string(figures, "state", "running");
    json_add_string(figures, "kind", facts->engine->network->detector ? "detector" : "classifier");
    json_add_string(figures, "name", path_name(facts->prefix));
    json_add_number(figures, "max_batches", facts->max_batches);
    json_add_number(figures, "batch", facts->batch);
    json_add_number(figures, "parameters", facts->engine->network->learned_count);
}

void run_page_score(RunPage *page, const TrainerScore *score, const Mistakes *mistakes, int64_t step) {
    json_add_number(add_score_figures(page->figures, score), "step", step);
    page->mistakes = *mistakes;
    page->has_new_score = true;
}

void run_page_keep_score(RunPage *page, const RunFacts *facts) {
    if (page->has_new_score)
        (void)facts->save(facts->files, false); // The page's own writing warns.
    page->has_new_score = false;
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
    if (page->mistakes.count > 0)
        mistakes_show(json_add_array(cJSON_GetObjectItem(figures, "score"), "mistakes"), &page->mistakes,
                      facts->data->valid);
    page->mistakes.count = 0;
    page->has_new_score = false;
    json_add_string(figures, "learning", run->learning);
    json_add_string(figures, "learning_verdict", summary->learning_verdict);
    json_add_string(figures, "state", state);
    json_add_string(figures, "reason", reason);
    json_add_number(figures, "written", read_clock(CLOCK_REALTIME));
    json_add_number(figures, "step", now->step);
    json_add_number(figures, "epochs", (double)now->seen / facts->epoch_samples);
    json_add_number(figures, "best_step", now->best_step);
    json_add_number(figures, "best_score", now->best_score);
    add_sample(figures, "steps", &history->steps);
    add_sample(figures, "validations", &history->validations);
    bool shown = facts->save(facts->files, true);
    if (!shown && !page->warned)
        warn("%s; training goes on, but its report may be out of date", error_message());
    page->warned |= !shown;
    return shown;
}
