#include "train/account.h"

#include "base/clock.h"
#include "base/lines.h"
#include "dist/ranks.h"
#include "job/budget.h"
#include "report/trace.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

// CPU time counts a spinning thread as busy, so only the tasks' own times show an idle team. Taking them costs two
// looks at the clock for each, and so only some steps are sampled. A prime does not keep time with other intervals.
enum { STEPS_PER_SAMPLE = 13 };

static struct { _Alignas(64) double seconds; } in_tasks[MAX_THREADS];

static void observe_task(const char *name, unsigned phase, int worker, double start, double end) {
    in_tasks[worker].seconds += end - start;
    trace_task(name, phase, worker, start, end);
}

// The kernel's line is the nanoseconds on a core, those spent waiting for one, and a count.
static bool add_waiting(void *seconds, char *line, int number) {
    (void)number;
    *(double *)seconds += 1e-9 * (double)strtoull(strchrnul(line, ' '), NULL, 10);
    return true;
}

double seconds_kept_waiting(void) {
    double seconds = 0;
    glob_t threads;
    if (glob("/proc/self/task/*/schedstat", GLOB_NOSORT, NULL, &threads) != 0)
        return 0;
    for (size_t i = 0; i < threads.gl_pathc; i++)
        (void)read_lines(threads.gl_pathv[i], add_waiting, &seconds); // The thread may have ended meanwhile.
    globfree(&threads);
    return seconds;
}

static void read_kernel_figures(Figures *figures) {
    figures->seconds[FIGURE_CPU] = process_cpu_seconds();
    figures->seconds[FIGURE_KEPT_WAITING] = seconds_kept_waiting();
}

static void read_own_figures(Figures *figures, Run *run) {
    Timesheet *sheet = &run->stepper.timesheet;
    timesheet_switch(sheet, sheet->current);
    LoaderUsage usage = loader_usage(run->stepper.loader);
    const Footprint *footprint = &run->stepper.footprint;
    double *seconds = figures->seconds;
    seconds[FIGURE_LOAD] = sheet->seconds[ACTIVITY_LOAD];
    seconds[FIGURE_COMPUTE] = sheet->seconds[ACTIVITY_COMPUTE];
    seconds[FIGURE_EXCHANGE] = sheet->seconds[ACTIVITY_EXCHANGE];
    seconds[FIGURE_VALIDATE] = sheet->seconds[ACTIVITY_VALIDATE];
    seconds[FIGURE_SAVE] = sheet->seconds[ACTIVITY_SAVE];
    seconds[FIGURE_OTHER] = sheet->seconds[ACTIVITY_OTHER];
    seconds[FIGURE_READ] = usage.read_seconds;
    seconds[FIGURE_DECODE] = usage.decode_seconds;
    seconds[FIGURE_AUGMENT] = usage.augment_seconds;
    figures->threads = team_size();
    figures->allocation = rank_grant()->allocation;
    figures->gpu = run->trainer->engine.info.asynchronous;
    figures->cache_filling = footprint->full_cache > 0 && footprint->cache >= footprint->full_cache &&
                             usage.images_read + usage.skipped < (uint64_t)split_size(run->data->train);
}

void account_open(Account *account) {
    *account = (Account){.sampled_from = -1};
    read_kernel_figures(&account->warm);
    team_observe(trace_is_open() ? trace_task : NULL);
}

void account_close(void) {
    team_observe(NULL);
}

void account_step(Account *account, Run *run, const StepReport *report) {
    double *seconds = account->figures.seconds;
    const double *spent = run->stepper.timesheet.seconds;
    double on_team = spent[ACTIVITY_LOAD] + spent[ACTIVITY_COMPUTE] + spent[ACTIVITY_VALIDATE];
    seconds[FIGURE_GPU_UPLOAD] += report->upload_seconds;
    seconds[FIGURE_GPU_COMPUTE] += report->compute_seconds;
    for (int worker = 0; account->sampled_from >= 0 && worker < team_size(); worker++) {
        seconds[FIGURE_SAMPLED] += on_team - account->sampled_from;
        seconds[FIGURE_IN_TASKS] += in_tasks[worker].seconds;
    }
    bool samples = account->steps++ % STEPS_PER_SAMPLE == 0;
    for (int worker = 0; samples && worker < team_size(); worker++)
        in_tasks[worker].seconds = 0;
    account->sampled_from = samples ? on_team : -1;
    team_observe(samples ? observe_task : trace_is_open() ? trace_task : NULL);
    if (account->steps == 1 && !run_is_complete(run)) {
        account->warm = account->figures;
        read_own_figures(&account->warm, run);
        read_kernel_figures(&account->warm);
    }
}

void account_split(Account *account, Run *run, double parts[PART_COUNT]) {
    read_own_figures(&account->figures, run);
    split_time(&account->figures, parts);
}

const char *account_judge(Account *account, Run *run, char *text, size_t capacity) {
    Figures figures = account->figures;
    read_own_figures(&figures, run);
    read_kernel_figures(&figures);
    for (int i = 0; i < FIGURE_COUNT; i++)
        figures.seconds[i] = fmax(figures.seconds[i] - account->warm.seconds[i], 0);
    text[0] = '\0';
    return figures.seconds[FIGURE_COMPUTE] > 0 ? judge(&figures, text, capacity) : "";
}
