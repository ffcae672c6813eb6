#include "report/reporter.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "report/run_page.h"
#include "report/trace.h"
#include "train/account.h"

#include <stdlib.h>

// The forecast waits until the cache and the first allocations no longer colour the speed.
enum { SETTLING_STEPS = 5, SETTLING_SECONDS = 3, MOST_STEPS_BETWEEN_ROWS = 100, ROWS_WANTED = 1000 };

// The page is rewritten so seldom that it costs little on any disk, but never left to go stale.
static const double PAGE_SHARE = 0.002, LEAST_PAGE_SECONDS = 10, MOST_PAGE_SECONDS = 300;

typedef struct {
    double wall, cpu;
    int64_t step;
} Mark;

struct Monitor {
    History history;
    Account account;
    RunPage page;
    double page_due;
    Mark start;
    Mark warm;         // after this call's first step
    Mark older, newer; // Recent speed is measured since the older, which is renewed every second or two.
    double last_step_end;
    bool settled, finished;
    TrainerProgress progress;
};

static Mark mark_now(const Run *run) {
    return (Mark){clock_seconds(), process_cpu_seconds(), run->state.step};
}

static void describe_position(const Run *run, TrainerProgress *progress) {
    const RunState *state = &run->state;
    progress->what = "training";
    progress->done = state->step;
    progress->total = run->trainer->recipe.max_batches;
    progress->loss = state->loss;
    progress->average_loss = state->average_loss;
    progress->rate = recipe_rate(&run->trainer->recipe, state->step);
    progress->images = (int64_t)state->seen;
    progress->epochs = (double)state->seen / split_size(run->data->train);
}

bool monitor_open(Run *run, bool validation_owed) {
    Monitor *monitor = run->monitor = allocate(1, sizeof *monitor);
    if (!monitor)
        return false;
    const char *trace = run->trainer->options.trace;
    if (!history_open(&monitor->history, run_path(run, ".csv").text, run->state.step - validation_owed) ||
        (trace && !trace_open(trace)))
        return false;
    run_page_open(&monitor->page, run);
    account_open(&monitor->account);
    monitor->start = monitor->warm = monitor->older = monitor->newer = mark_now(run);
    monitor->last_step_end = monitor->start.wall;
    monitor->progress = (TrainerProgress){.images_per_second = NAN, .cores_used = NAN, .gpu_utilisation = NAN};
    describe_position(run, &monitor->progress);
    timesheet_switch(&run->stepper.timesheet, ACTIVITY_OTHER);
    return true;
}

// Gives the call's speed, split and verdict so far to the Trainer's `run`.
static void take_stock(Run *run) {
    Trainer *trainer = run->trainer;
    TrainerRun *result = &trainer->run;
    Mark start = run->monitor->start, now = mark_now(run);
    double parts[PART_COUNT];
    _Static_assert(COUNT_OF(result->split) == PART_COUNT, "the public split has every part");
    account_split(&run->monitor->account, run, parts);
    for (int i = 0; i < PART_COUNT; i++) {
        result->split[i].name = PART_NAMES[i];
        result->split[i].seconds = parts[i];
    }
    result->ranks = ranks()->count;
    result->seconds = now.wall - start.wall;
    result->images_per_second = (double)(now.step - start.step) * trainer->recipe.batch / result->seconds;
    result->cores_used = (now.cpu - start.cpu) / result->seconds;
    result->bottleneck = account_judge(&run->monitor->account, run, trainer->verdict, sizeof trainer->verdict);
    result->verdict = trainer->verdict;
}

static void give_verdict(Run *run) {
    double parts[PART_COUNT];
    char text[256];
    take_stock(run);
    account_split(&run->monitor->account, run, parts);
    describe_split(parts, text, sizeof text);
    if (run->trainer->verdict[0]) {
        note("time      %s", text);
        note("verdict   %s", run->trainer->verdict);
    }
}

static bool write_page(Run *run, const char *state, const char *reason) {
    Monitor *monitor = run->monitor;
    double start = clock_seconds();
    Activity before = timesheet_switch(&run->stepper.timesheet, ACTIVITY_SAVE);
    bool written = run_page_write(&monitor->page, run, &monitor->history, state, reason);
    timesheet_switch(&run->stepper.timesheet, before);
    monitor->page_due =
        start + fmin(fmax((clock_seconds() - start) / PAGE_SHARE, LEAST_PAGE_SECONDS), MOST_PAGE_SECONDS);
    return written;
}

static bool log_row(Run *run, const TrainerScore *score) {
    const TrainerProgress *progress = &run->monitor->progress;
    HistoryRow row = {{[COLUMN_STEP] = (double)progress->done,
                       [COLUMN_IMAGES] = (double)progress->images,
                       [COLUMN_SECONDS] = run->seconds_before + clock_seconds() - run->started,
                       [COLUMN_LOSS] = progress->loss,
                       [COLUMN_AVERAGE_LOSS] = progress->average_loss,
                       [COLUMN_RATE] = progress->rate,
                       [COLUMN_IMAGES_PER_SECOND] = progress->images_per_second,
                       [COLUMN_CORES_USED] = progress->cores_used,
                       [COLUMN_THREADS] = thread_budget(run->trainer),
                       [COLUMN_GPU_UTILISATION] = progress->gpu_utilisation,
                       [COLUMN_VALIDATION_LOSS] = score ? score->loss : NAN,
                       [COLUMN_TOP1] = score ? score->top1 : NAN,
                       [COLUMN_MAP50] = score ? score->map50 : NAN,
                       [COLUMN_MAP50_95] = score ? score->map50_95 : NAN}};
    account_split(&run->monitor->account, run, &row.values[COLUMN_PARTS]);
    for (int i = 0; i < PART_COUNT; i++)
        row.values[COLUMN_PARTS + i] += run->monitor->history.earlier_parts[i];
    return history_add(&run->monitor->history, &row);
}

static void give_forecast(const Run *run, double seconds_left) {
    double this_job = run->deadline - clock_seconds();
    if (seconds_left <= this_job) {
        note("forecast  about %s more, for %lld steps", format_duration(seconds_left).text,
             (long long)(run->trainer->recipe.max_batches - run->state.step));
        return;
    }
    // Each later job spends as long on starting as this one did, and keeps a twentieth for validating and saving.
    double each_job = 0.95 * (run->deadline - run->started);
    int jobs = 1 + (int)fmin(ceil((seconds_left - this_job) / each_job), 1e6);
    note("forecast  about %s more, which passes the walltime of %s: the run needs %d jobs, this one included. The same "
         "command resumes it, and `trainer submit --chain %d` queues them all",
         format_duration(seconds_left).text, format_duration(run->walltime).text, jobs, jobs);
}

static void measure_speed(Run *run, Mark now) {
    Monitor *monitor = run->monitor;
    TrainerProgress *progress = &monitor->progress;
    const Engine *engine = &run->trainer->engine;
    if (now.step == monitor->start.step + 1 || now.wall - monitor->newer.wall >= 1) {
        DeviceUsage usage;
        engine->backend->usage(engine->device, &usage);
        progress->gpu_utilisation = usage.utilisation >= 0 ? usage.utilisation : NAN;
        progress->gpu_bytes = usage.memory_used;
        monitor->older = monitor->newer;
        monitor->newer = now;
    }
    double seconds = now.wall - monitor->older.wall;
    progress->images_per_second = (double)(now.step - monitor->older.step) * run->trainer->recipe.batch / seconds;
    progress->cores_used = (now.cpu - monitor->older.cpu) / seconds;
    progress->step_seconds = now.wall - monitor->last_step_end;
    monitor->last_step_end = now.wall;
    Mark since = monitor->warm;
    if (now.step == monitor->start.step + 1)
        monitor->warm = now;
    double steps_left = progress->total ? (double)(progress->total - now.step) : NAN;
    progress->seconds_left = steps_left * (now.wall - since.wall) / (double)(now.step - since.step);
}

bool monitor_step(Run *run, const StepReport *report, bool validates) {
    Monitor *monitor = run->monitor;
    TrainerProgress *progress = &monitor->progress;
    Mark now = mark_now(run);
    trace_step(now.step, report);
    account_step(&monitor->account, run, report);
    describe_position(run, progress);
    measure_speed(run, now);
    progress->event = TRAINER_STEPPED;
    send_progress(progress);
    double elapsed = now.wall - monitor->start.wall;
    bool settled = (now.step - monitor->start.step >= SETTLING_STEPS && elapsed >= SETTLING_SECONDS) ||
                   (now.step - monitor->start.step >= 2 && elapsed >= fmin(60, run->walltime / 4));
    if (settled && !monitor->settled && progress->total != now.step) {
        monitor->settled = true;
        monitor->page_due = 0;
        give_verdict(run);
        if (progress->total > 0)
            give_forecast(run, progress->seconds_left);
    }
    int64_t interval = progress->total ? MIN(MAX(progress->total / ROWS_WANTED, 1), MOST_STEPS_BETWEEN_ROWS) : 10;
    if (!validates && (now.step % interval == 0 || now.step == progress->total) && !log_row(run, NULL))
        return false;
    if (now.wall >= monitor->page_due) {
        take_stock(run);
        write_page(run, "running", "");
    }
    return true;
}

bool monitor_validation(Run *run, bool best) {
    TrainerProgress progress = run->monitor->progress;
    progress.event = TRAINER_VALIDATED;
    progress.score = &run->trainer->score;
    progress.best = best;
    send_progress(&progress);
    run_page_score(&run->monitor->page, run);
    return log_row(run, progress.score);
}

bool monitor_sync(Run *run) {
    return history_sync(&run->monitor->history);
}

bool monitor_finish(Run *run) {
    run->monitor->finished = true;
    give_verdict(run);
    if (write_page(run, run->stop_cause ? "stopped" : "finished", run->stop_cause ? run->stop_cause : ""))
        note("report    %s", run_path(run, ".html").text);
    return true;
}

void monitor_close(Run *run) {
    Monitor *monitor = run->monitor;
    if (!monitor)
        return;
    char failure[ERROR_CAPACITY]; // The run's own error outlives any from the page or the trace.
    snprintf(failure, sizeof failure, "%s", error_message());
    if (monitor->page.figures && !monitor->finished) {
        take_stock(run);
        write_page(run, "failed", failure);
    }
    account_close();
    trace_close();
    error_set("%s", failure);
    run_page_close(&monitor->page);
    history_close(&monitor->history);
    free(monitor);
    run->monitor = NULL;
}
