#include "report/run_page.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "job/budget.h"
#include "report/page.h"

#include <stdlib.h>
#include <sys/utsname.h>

typedef struct {
    const char *key, *text; // without text, the number
    double number;
} Field;

// Takes the value, which may be NULL for lack of memory, as may the object. With a NULL key the object is an array.
static cJSON *put(cJSON *object, const char *key, cJSON *value) {
    if (key)
        cJSON_DeleteItemFromObject(object, key);
    if (key ? cJSON_AddItemToObject(object, key, value) : cJSON_AddItemToArray(object, value))
        return value;
    cJSON_Delete(value);
    error_set("out of memory");
    return NULL;
}

static bool put_fields(cJSON *object, const Field *fields, int count) {
    for (const Field *field = fields; field < fields + count; field++)
        if (!put(object, field->key, field->text ? cJSON_CreateString(field->text) : cJSON_CreateNumber(field->number)))
            return false;
    return true;
}

static bool warn_unless(bool ok, RunPage *page) {
    if (!ok && !page->warned)
        warn("%s; training goes on, but its report may be out of date", error_message());
    page->warned |= !ok;
    return ok;
}

static bool put_command(cJSON *words) {
    FILE *stream = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    bool ok = true;
    for (size_t capacity = 0; ok && stream && getdelim(&word, &capacity, '\0', stream) > 0;)
        ok = put(words, NULL, cJSON_CreateString(word));
    free(word);
    if (stream)
        fclose(stream);
    return ok;
}

static bool describe_job(cJSON *job, const Run *run) {
    const Trainer *trainer = run->trainer;
    struct utsname system = {0};
    (void)uname(&system);
    char software[256], seed[24]; // A seed may have more digits than JavaScript's numbers.
    snprintf(software, sizeof software, "trainer %s, compiler %s, %s %s %s", TRAINER_VERSION, __VERSION__,
             system.sysname, system.release, system.machine);
    snprintf(seed, sizeof seed, "%llu", (unsigned long long)run->state.seed);
    const Field fields[] = {{"first_step", NULL, (double)run->first_step},
                            {"started", NULL, read_clock(CLOCK_REALTIME)},
                            {"host", system.nodename, 0},
                            {"device", trainer->engine.name, 0},
                            {"device_name", trainer->engine.info.name, 0},
                            {"libraries", trainer->engine.info.libraries, 0},
                            {"fallback_reason", trainer->engine.fallback_reason, 0},
                            {"threads", NULL, thread_budget(trainer)},
                            {"ranks", NULL, ranks()->count},
                            {"threads_source", thread_source(trainer), 0},
                            {"software", software, 0},
                            {"seed", seed, 0},
                            {"data", run->data->description, 0},
                            {"schedule", run->state.schedule, 0}};
    return put_fields(job, fields, COUNT_OF(fields)) && put_command(put(job, "command", cJSON_CreateArray()));
}

void run_page_open(RunPage *page, const Run *run) {
    page->figures = run->resumed ? page_read(run_path(run, ".html").text) : NULL;
    if (!cJSON_IsArray(cJSON_GetObjectItem(page->figures, "jobs"))) {
        cJSON_Delete(page->figures);
        page->figures = cJSON_CreateObject();
        put(page->figures, "jobs", cJSON_CreateArray());
    }
    page->job = put(cJSON_GetObjectItem(page->figures, "jobs"), NULL, cJSON_CreateObject());
    warn_unless(describe_job(page->job, run), page);
}

static bool describe_score(cJSON *object, const TrainerScore *score, int64_t step) {
    const Field totals[] = {{"step", NULL, (double)step}, {"images", NULL, (double)score->images}};
    cJSON *classes = put(object, "classes", cJSON_CreateArray());
    bool ok = put_fields(object, totals, COUNT_OF(totals));
    for (const TrainerClassScore *row = score->classes; ok && row < score->classes + score->class_count; row++) {
        const Field cells[] = {{NULL, row->name, 0},      {NULL, NULL, (double)row->truths},
                               {NULL, NULL, row->recall}, {NULL, NULL, row->precision},
                               {NULL, NULL, row->ap50},   {NULL, NULL, row->ap50_95}};
        ok = put_fields(put(classes, NULL, cJSON_CreateArray()), cells, COUNT_OF(cells) - (score->detector ? 0 : 2));
    }
    // Cells and their counts, in pairs, since most of a large matrix is empty.
    cJSON *confusion = score->confusion ? put(object, "confusion", cJSON_CreateArray()) : NULL;
    for (int cell = 0; ok && score->confusion && cell < score->class_count * score->class_count; cell++)
        if (score->confusion[cell] > 0)
            ok = put_fields(confusion, (Field[]){{NULL, NULL, cell}, {NULL, NULL, (double)score->confusion[cell]}}, 2);
    return ok;
}

void run_page_score(RunPage *page, const Run *run) {
    cJSON *score = put(page->figures, "score", cJSON_CreateObject());
    warn_unless(describe_score(score, &run->trainer->score, run->state.step), page);
}

bool run_page_write(RunPage *page, const Run *run, const History *history, const char *state, const char *reason) {
    const Trainer *trainer = run->trainer;
    char *steps = sample_as_csv(&history->steps), *validations = sample_as_csv(&history->validations);
    const Field fields[] = {{"kind", trainer->network->detector ? "detector" : "classifier", 0},
                            {"name", trainer->base.text, 0},
                            {"state", state, 0},
                            {"reason", reason, 0},
                            {"written", NULL, read_clock(CLOCK_REALTIME)},
                            {"step", NULL, (double)run->state.step},
                            {"max_batches", NULL, trainer->recipe.max_batches},
                            {"batch", NULL, trainer->recipe.batch},
                            {"epochs", NULL, (double)run->state.seen / split_size(run->data->train)},
                            {"parameters", NULL, (double)trainer->network->learned_count},
                            {"best_step", NULL, (double)run->state.best_step},
                            {"best_score", NULL, run->state.best_score},
                            {"steps", steps, 0},
                            {"validations", validations, 0}};
    const Field job[] = {{"last_step", NULL, (double)run->state.step},
                         {"seconds", NULL, trainer->run.seconds},
                         {"images_per_second", NULL, trainer->run.images_per_second},
                         {"cores_used", NULL, trainer->run.cores_used},
                         {"peak_bytes", NULL, (double)peak_resident_bytes()},
                         {"bottleneck", trainer->run.bottleneck, 0},
                         {"verdict", trainer->run.verdict, 0}};
    bool ok = steps && validations && put_fields(page->figures, fields, COUNT_OF(fields)) &&
              put_fields(page->job, job, COUNT_OF(job));
    cJSON *split = ok ? put(page->figures, "split", cJSON_CreateObject()) : NULL;
    for (int i = 0; ok && i < PART_COUNT; i++)
        ok = put(split, PART_NAMES[i], cJSON_CreateNumber(history->earlier_parts[i] + trainer->run.split[i].seconds));
    free(steps);
    free(validations);
    return warn_unless(ok && page_write(run_path(run, ".html").text, page->figures), page);
}

void run_page_close(RunPage *page) {
    cJSON_Delete(page->figures);
    *page = (RunPage){0};
}
