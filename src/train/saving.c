#include "train/saving.h"

#include "base/clock.h"
#include "base/team.h"

const char *const STOP_CAUSES[STOP_COUNT] = {NULL, "on request", "before the end of the walltime",
                                             "before the limit on CPU time"};

// For slow exits, and for schedulers' rounding.
static double margin_of(double limit) {
    return fmin(fmax(limit / 50, 0.25), 60);
}

static double last_moment(const Run *run) {
    return run->facts.deadline - 2 * run->longest_save - margin_of(run->facts.walltime);
}

bool must_stop(Run *run, double work_seconds) {
    if (!run->stop_cause && *run->settings.stop_requested)
        run->stop_cause = STOP_CAUSES[STOP_REQUESTED];
    if (!run->stop_cause && clock_seconds() + work_seconds > last_moment(run))
        run->stop_cause = STOP_CAUSES[STOP_WALLTIME];
    double cpu_ahead = work_seconds * team_size() + run->longest_save + margin_of(run->cpu_limit);
    if (!run->stop_cause && isfinite(run->cpu_limit) && process_cpu_seconds() + cpu_ahead > run->cpu_limit)
        run->stop_cause = STOP_CAUSES[STOP_CPU_LIMIT];
    return run->stop_cause != NULL;
}

static bool interrupts(void *run) {
    return must_stop(run, 0);
}

void watch_limits(Run *run) {
    run->cpu_limit = cpu_seconds_limit();
    // Until one is timed: three copies of the weights, to a slow network disk.
    run->longest_save = 0.1 + 3 * (double)weights_array_bytes(run->work.engine->network) / 50e6;
    run->stepper.interrupt = run->evaluator.inference.runner.interrupt = (Interrupt){interrupts, run};
    loader_limit_waiting(run->stepper.loader, run->settings.stop_requested, last_moment(run));
    if (run->evaluator.loader)
        loader_limit_waiting(run->evaluator.loader, run->settings.stop_requested, last_moment(run));
}

static bool mend_folder(Run *run, bool *was_gone) {
    if (!run_files_mend(&run->files, run->work.data, was_gone))
        return false;
    run->best_is_lost |= *was_gone && !path_exists(run_file(&run->files, "_best.weights").text);
    return true;
}

bool save_run_weights(Run *run, const char *suffix) {
    Activity before = profiler_switch(&run->stepper.profiler, ACTIVITY_SAVE);
    bool ok = mend_folder(run, &(bool){false}) && save_weights(&run->files, run->work.engine, &run->state, suffix);
    profiler_switch(&run->stepper.profiler, before);
    return ok;
}

static bool write_checkpoint(Run *run) {
    return reporter_sync(run->reporter) && save_checkpoint(&run->files, run->work.engine, &run->state);
}

bool save_run(Run *run) {
    if (!run->files.writes)
        return true;
    double start = clock_seconds();
    Activity before = profiler_switch(&run->stepper.profiler, ACTIVITY_SAVE);
    run->state.seconds = start - run->time_origin;
    bool was_gone, ok = mend_folder(run, &was_gone) && write_checkpoint(run);
    if (!ok && mend_folder(run, &was_gone) && was_gone) // It went during the save.
        ok = write_checkpoint(run);
    profiler_switch(&run->stepper.profiler, before);
    run->saved_at = clock_seconds();
    run->longest_save = fmax(run->save_timed ? run->longest_save : 0, run->saved_at - start);
    run->save_timed = true;
    run->save_failed = !ok;
    return ok;
}

bool save_run_if_changed(Run *run) {
    return mend_folder(run, &(bool){false}) && (run->files.saved_step == run->state.step || save_run(run));
}

static bool keep_sound_checkpoint(Run *run, const char *failure) {
    RunFiles *files = &run->files;
    bool retreats = checkpoint_is_spoilt(files, &run->state);
    if (retreats && !retreat_checkpoint(files, run->work.engine))
        return fail("%s\n%s", failure, error_message());
    if (files->saved_step >= 0)
        return fail("%s. The checkpoint of step %lld is kept", failure, (long long)files->saved_step);
    return fail("%s%s", failure,
                retreats ? ". No checkpoint is from before that began, so the run will start again" : "");
}

bool save_after_failure(Run *run) {
    char failure[ERROR_CAPACITY];
    snprintf(failure, sizeof failure, "%s", error_message());
    if (!run->files.writes)
        return false;
    if (run->diverged || (run->save_failed && run->state.exploded_step > 0))
        return keep_sound_checkpoint(run, failure);
    bool between_steps = run->stepper.queued.step == run->state.step;
    if (!between_steps || run->state.step <= MAX(run->files.saved_step, run->first_step))
        return between_steps;
    run->state.seconds = clock_seconds() - run->time_origin;
    bool saved = !run->save_failed && mend_folder(run, &(bool){false}) &&
                 save_checkpoint(&run->files, run->work.engine, &run->state);
    error_set(saved ? "%s\nStep %lld is saved, and the same command resumes from it" : "%s", failure,
              (long long)run->state.step);
    return saved;
}
