#include "report/reporter.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "model/class_layers.h"
#include "report/learning.h"
#include "report/listeners.h"
#include "report/run_page.h"
#include "report/trace.h"
#include "report/verdict.h"

#include <stdlib.h>
#include <string.h>

// The forecast waits until the cache and the first allocations no longer affect the speed.
enum { SETTLING_STEPS = 5, SETTLING_SECONDS = 3, MOST_STEPS_BETWEEN_ROWS = 100, ROWS_WANTED = 1000 };

// The page is rewritten so seldom that it costs little on any disk, but never left to go stale.
static const double PAGE_SHARE = 0.002, LEAST_PAGE_SECONDS = 10, MOST_PAGE_SECONDS = 300;

typedef struct {
    double wall, cpu;
    int64_t step;
} Moment;

struct Reporter {
    const RunFacts *facts;
    Snapshot now;
    Profiler *profiler;
    Profile warm_profile; // after this job's first step, which pays for first touches and a GPU's tuning
    History history;
    RunPage page;
    Yardstick yardstick;
    double page_due;
    Moment start, warm;
    Moment older, newer; // Recent speed is measured since the older, which is renewed every second or two.
    double last_step_end;
    bool settled, finished;
    TrainerProgress progress;
    JobSummary summary;
};

static Moment moment_now(const Reporter *reporter) {
    return (Moment){clock_seconds(), process_cpu_seconds(), reporter->now.step};
}

static void take_snapshot(Reporter *reporter, Snapshot now) {
    TrainerProgress *progress = &reporter->progress;
    reporter->now = now;
    progress->done = now.step;
    progress->loss = now.loss;
    progress->average_loss = now.average_loss;
    progress->rate = now.rate;
    progress->images = (int64_t)now.seen;
    progress->epochs = (double)now.seen / reporter->facts->epoch_samples;
}

static bool find_yardstick(const RunFacts *facts, Yardstick *yardstick) {
    const Data *data = facts->data;
    *yardstick = (Yardstick){facts->engine->network->detector, data->valid ? split_size(data->valid) : 0, 0, 0};
    const Layer *softmax = softmax_of(facts->engine->network);
    double share = softmax ? softmax->operation.loss.smoothing : 0;
    if (share > 0 && share < 1 && data->classes > 1)
        yardstick->least_loss = -(1 - share) * log(1 - share) - share * log(share / (data->classes - 1));
    int64_t *counts = allocate((size_t)data->classes, sizeof *counts);
    if (!counts)
        return false;
    if (data->valid)
        split_count_classes(data->valid, data->classes, counts);
    for (int i = 0; data->valid && i < data->classes; i++)
        yardstick->commonest = fmax(yardstick->commonest, (double)counts[i] / yardstick->images);
    free(counts);
    return true;
}

bool reporter_open(Reporter **opened, const RunFacts *facts, Profiler *profiler, Snapshot start, int64_t logged_step) {
    Reporter *reporter = *opened = is_first_rank() ? allocate(1, sizeof *reporter) : NULL;
    if (!reporter)
        return !is_first_rank();
    reporter->facts = facts;
    reporter->profiler = profiler;
    reporter->progress = (TrainerProgress){.event = TRAINER_STEPPED, .what = "training", .total = facts->max_batches};
    reporter->progress.images_per_second = reporter->progress.cores_used = reporter->progress.gpu_utilisation = NAN;
    take_snapshot(reporter, start);
    if (!history_open(&reporter->history, facts->history.text, logged_step))
        return false;
    if (!find_yardstick(facts, &reporter->yardstick))
        return false;
    if (facts->trace && !trace_open(facts->trace))
        return false;
    run_page_open(&reporter->page, facts, start.step);
    profiler_start(profiler);
    reporter->warm_profile = profiler_read(profiler, &start.loader, true);
    reporter->start = reporter->warm = reporter->older = reporter->newer = moment_now(reporter);
    reporter->last_step_end = reporter->start.wall;
    return true;
}

static void read_split(Reporter *reporter, double parts[SPLIT_COUNT]) {
    Profile profile = profiler_read(reporter->profiler, &reporter->now.loader, false);
    split_time(&profile, reporter->facts->engine->info.asynchronous, parts);
}

static const char *find_bottleneck(Reporter *reporter, char *verdict, size_t capacity) {
    const RunFacts *facts = reporter->facts;
    const LoaderUsage *loader = &reporter->now.loader;
    bool caches_all = facts->memory->full_cache > 0 && facts->memory->cache >= facts->memory->full_cache;
    bool all_read = loader->images_read + loader->skipped >= (uint64_t)split_size(facts->data->train);
    Conditions conditions = {team_size(), facts->budget->allocation, facts->engine->info.asynchronous,
                             caches_all && !all_read, config_path(facts->engine->network->config)};
    Profile profile = profile_since(profiler_read(reporter->profiler, loader, true), &reporter->warm_profile);
    verdict[0] = '\0';
    return profile.wall[ACTIVITY_COMPUTE] > 0 ? judge(&profile, conditions, verdict, capacity) : "";
}

// With `aloud` it also gives the split and the verdict as notes.
static void summarise(Reporter *reporter, bool aloud) {
    JobSummary *summary = &reporter->summary;
    TrainerRun *run = &summary->run;
    Moment start = reporter->start, now = moment_now(reporter);
    double parts[SPLIT_COUNT];
    _Static_assert(COUNT_OF(run->split) == SPLIT_COUNT, "the public split has every part");
    read_split(reporter, parts);
    for (int i = 0; i < SPLIT_COUNT; i++) {
        run->split[i].name = SPLIT_NAMES[i];
        run->split[i].seconds = parts[i];
    }
    run->ranks = ranks()->count;
    run->seconds = now.wall - start.wall;
    run->images_per_second = (double)(now.step - start.step) * reporter->facts->batch / run->seconds;
    run->cores_used = (now.cpu - start.cpu) / run->seconds;
    run->bottleneck = find_bottleneck(reporter, summary->verdict, sizeof summary->verdict);
    run->learning = judge_learning(&reporter->history, reporter->yardstick, summary->learning_verdict,
                                   sizeof summary->learning_verdict);
    if (aloud && summary->verdict[0]) {
        char text[256];
        describe_split(parts, text, sizeof text);
        note("time      %s", text);
        note("verdict   %s", summary->verdict);
    }
}

static bool write_page(Reporter *reporter, const char *state, const char *reason) {
    double start = clock_seconds();
    Activity before = profiler_switch(reporter->profiler, ACTIVITY_SAVE);
    bool written = run_page_write(&reporter->page, reporter->facts, &reporter->now, &reporter->history,
                                  &reporter->summary, state, reason);
    profiler_switch(reporter->profiler, before);
    double interval = (clock_seconds() - start) / PAGE_SHARE;
    reporter->page_due = start + fmin(fmax(interval, LEAST_PAGE_SECONDS), MOST_PAGE_SECONDS);
    return written;
}

static bool log_row(Reporter *reporter, const TrainerScore *score) {
    const TrainerProgress *progress = &reporter->progress;
    HistoryRow row = {{
        [COLUMN_STEP] = (double)progress->done,
        [COLUMN_IMAGES] = (double)progress->images,
        [COLUMN_SECONDS] = reporter->now.seconds,
        [COLUMN_LOSS] = progress->loss,
        [COLUMN_AVERAGE_LOSS] = progress->average_loss,
        [COLUMN_RATE] = progress->rate,
        [COLUMN_IMAGES_PER_SECOND] = progress->images_per_second,
        [COLUMN_CORES_USED] = progress->cores_used,
        [COLUMN_THREADS] = reporter->facts->budget->threads,
        [COLUMN_GPU_UTILISATION] = progress->gpu_utilisation,
        [COLUMN_VALIDATION_LOSS] = score ? score->loss : NAN,
        [COLUMN_TOP1] = score ? score->top1 : NAN,
        [COLUMN_MAP50] = score ? score->map50 : NAN,
        [COLUMN_MAP50_95] = score ? score->map50_95 : NAN,
    }};
    read_split(reporter, &row.values[COLUMN_PARTS]);
    for (int i = 0; i < SPLIT_COUNT; i++)
        row.values[COLUMN_PARTS + i] += reporter->history.earlier_parts[i];
    return history_add(&reporter->history, &row);
}

static void give_forecast(const Reporter *reporter) {
    const RunFacts *facts = reporter->facts;
    double seconds_left = reporter->progress.seconds_left, this_job = facts->deadline - clock_seconds();
    if (seconds_left <= this_job) {
        note("forecast  about %s more, for %lld steps", format_duration(seconds_left).text,
             (long long)(facts->max_batches - reporter->now.step));
        return;
    }
    // Each later job spends as long on starting as this one did, and keeps a twentieth for validating and saving.
    double each_job = 0.95 * (facts->deadline - reporter->start.wall);
    int jobs = 1 + (int)fmin(ceil((seconds_left - this_job) / each_job), 1e6);
    note("forecast  about %s more, which is longer than the walltime of %s: the run needs %d jobs, this one included. "
         "The same command resumes it, and `trainer submit --chain %d` queues them all",
         format_duration(seconds_left).text, format_duration(facts->walltime).text, jobs, jobs);
}

static void measure_speed(Reporter *reporter, Moment now) {
    TrainerProgress *progress = &reporter->progress;
    const Engine *engine = reporter->facts->engine;
    bool first_step = now.step == reporter->start.step + 1;
    if (first_step || now.wall - reporter->newer.wall >= 1) {
        DeviceUsage usage;
        engine->backend->usage(engine->device, &usage);
        progress->gpu_utilisation = usage.utilisation;
        progress->gpu_bytes = usage.memory_used;
        reporter->older = reporter->newer;
        reporter->newer = now;
    }
    double seconds = now.wall - reporter->older.wall;
    progress->images_per_second = (double)(now.step - reporter->older.step) * reporter->facts->batch / seconds;
    progress->cores_used = (now.cpu - reporter->older.cpu) / seconds;
    progress->step_seconds = now.wall - reporter->last_step_end;
    reporter->last_step_end = now.wall;
    double steps_left = progress->total ? (double)(progress->total - now.step) : NAN;
    progress->seconds_left = steps_left * (now.wall - reporter->warm.wall) / (double)(now.step - reporter->warm.step);
    if (first_step)
        reporter->warm = now;
    if (first_step && !reporter->now.complete)
        reporter->warm_profile = profiler_read(reporter->profiler, &reporter->now.loader, true);
}

static bool has_settled(const Reporter *reporter, Moment now) {
    int64_t steps = now.step - reporter->start.step;
    double seconds = now.wall - reporter->start.wall;
    return (steps >= SETTLING_STEPS && seconds >= SETTLING_SECONDS) ||
           (steps >= 2 && seconds >= fmin(60, reporter->facts->walltime / 4));
}

bool reporter_step(Reporter *reporter, Snapshot now, const StepReport *report, bool validates) {
    if (!reporter)
        return true;
    take_snapshot(reporter, now);
    Moment moment = moment_now(reporter);
    trace_step(now.step, report);
    profiler_step(reporter->profiler, report);
    measure_speed(reporter, moment);
    send_progress(&reporter->progress);
    int64_t total = reporter->facts->max_batches;
    if (!reporter->settled && has_settled(reporter, moment) && now.step != total) {
        reporter->settled = true;
        reporter->page_due = 0;
        summarise(reporter, true);
        if (total > 0)
            give_forecast(reporter);
    }
    int64_t interval = total ? MIN(MAX(total / ROWS_WANTED, 1), MOST_STEPS_BETWEEN_ROWS) : 10;
    if (!validates && (now.step % interval == 0 || now.step == total) && !log_row(reporter, NULL))
        return false;
    if (moment.wall >= reporter->page_due) {
        summarise(reporter, false);
        write_page(reporter, "running", "");
    }
    return true;
}

bool reporter_validation(Reporter *reporter, Snapshot now, const TrainerScore *score, const Mistakes *mistakes) {
    if (!reporter)
        return true;
    take_snapshot(reporter, now);
    TrainerProgress progress = reporter->progress;
    progress.event = TRAINER_VALIDATED;
    progress.score = score;
    progress.best = now.best_step == now.step;
    send_progress(&progress);
    if (progress.best)
        run_page_score(&reporter->page, score, mistakes, now.step);
    return log_row(reporter, score);
}

bool reporter_sync(Reporter *reporter) {
    if (reporter)
        run_page_keep_score(&reporter->page, reporter->facts);
    return !reporter || history_sync(&reporter->history);
}

void reporter_finish(Reporter *reporter, const char *stop_cause, JobSummary *summary) {
    if (!reporter)
        return;
    reporter->finished = true;
    summarise(reporter, true);
    if (!stop_cause && !reporter->facts->is_fold && reporter->summary.learning_verdict[0])
        note("learning  %s", reporter->summary.learning_verdict);
    if (write_page(reporter, stop_cause ? "stopped" : "finished", stop_cause ? stop_cause : ""))
        note("report    %s", plain_or_spare(reporter->facts->prefix, ".html").text);
    *summary = reporter->summary;
}

void reporter_close(Reporter *reporter) {
    if (!reporter)
        return;
    char failure[ERROR_CAPACITY]; // The run's own error outlives any from the page or the trace.
    snprintf(failure, sizeof failure, "%s", error_message());
    if (reporter->page.figures && !reporter->finished) {
        summarise(reporter, false);
        write_page(reporter, "failed", failure);
    }
    team_observe(NULL);
    trace_close();
    error_set("%s", failure);
    history_close(&reporter->history);
    free(reporter);
}
