#include "report/profile.h"

#include "base/clock.h"
#include "base/lines.h"
#include "report/trace.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

const char *const SPLIT_NAMES[SPLIT_COUNT] = {"reading",    "decoding",   "augmenting", "uploading", "computing",
                                              "exchanging", "validating", "saving",     "other"};
static const char *const TRACE_NAMES[ACTIVITY_COUNT] = {
    [ACTIVITY_COMPUTE] = "compute", "exchange", "validate", "save", "other", "load"};

// CPU time counts a spinning thread as busy, so only the tasks' own times show an idle team. Taking them costs two
// looks at the clock for each, and so only some steps are sampled. A prime does not keep time with other intervals.
enum { STEPS_PER_SAMPLE = 13 };

static struct { _Alignas(64) double seconds; } in_tasks[MAX_THREADS];

Activity profiler_switch(Profiler *profiler, Activity next) {
    double now = clock_seconds();
    Activity ended = profiler->since > 0 ? profiler->current : ACTIVITY_OTHER;
    if (profiler->since > 0) {
        profiler->profile.wall[ended] += now - profiler->since;
        trace_activity(TRACE_NAMES[ended], profiler->since, now);
    }
    profiler->current = next;
    profiler->since = now;
    return ended;
}

static void observe_task(const char *name, unsigned phase, int worker, double start, double end) {
    in_tasks[worker].seconds += end - start;
    trace_task(name, phase, worker, start, end);
}

void profiler_start(Profiler *profiler) {
    profiler->sampled_from = -1;
    profiler_switch(profiler, ACTIVITY_OTHER);
    team_observe(trace_is_open() ? trace_task : NULL);
}

void profiler_step(Profiler *profiler, const StepReport *report) {
    Profile *profile = &profiler->profile;
    double on_team = profile->wall[ACTIVITY_LOAD] + profile->wall[ACTIVITY_COMPUTE] + profile->wall[ACTIVITY_VALIDATE];
    profile->busy[ACTIVITY_UPLOAD] += report->upload_seconds;
    profile->busy[ACTIVITY_COMPUTE] += report->compute_seconds;
    for (int worker = 0; profiler->sampled_from >= 0 && worker < team_size(); worker++) {
        profile->sampled += on_team - profiler->sampled_from;
        profile->in_tasks += in_tasks[worker].seconds;
    }
    bool samples = profiler->steps++ % STEPS_PER_SAMPLE == 0;
    for (int worker = 0; samples && worker < team_size(); worker++)
        in_tasks[worker].seconds = 0;
    profiler->sampled_from = samples ? on_team : -1;
    team_observe(samples ? observe_task : trace_is_open() ? trace_task : NULL);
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

Profile profiler_read(Profiler *profiler, const LoaderUsage *loader, bool with_kernel) {
    profiler_switch(profiler, profiler->current);
    Profile profile = profiler->profile;
    profile.busy[ACTIVITY_READ] = loader->read_seconds;
    profile.busy[ACTIVITY_DECODE] = loader->decode_seconds;
    profile.busy[ACTIVITY_AUGMENT] = loader->augment_seconds;
    profile.cpu = with_kernel ? process_cpu_seconds() : 0;
    profile.kept_waiting = with_kernel ? seconds_kept_waiting() : 0;
    return profile;
}

Profile profile_since(Profile profile, const Profile *start) {
    for (int i = 0; i < ACTIVITY_COUNT; i++) {
        profile.wall[i] -= start->wall[i];
        profile.busy[i] -= start->busy[i];
    }
    profile.cpu -= start->cpu;
    profile.kept_waiting = fmax(profile.kept_waiting - start->kept_waiting, 0); // It falls when a thread ends.
    profile.sampled -= start->sampled;
    profile.in_tasks -= start->in_tasks;
    return profile;
}
