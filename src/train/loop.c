#include "train/loop.h"

#include "base/clock.h"
#include "report/listeners.h"

static const char ON_REQUEST[] = "on request", BEFORE_WALLTIME[] = "before the end of the walltime";

static bool is_complete(const Run *run) {
    int max_batches = run->work.hyper->max_batches, patience = run->settings.patience;
    return (max_batches > 0 && run->state.step >= max_batches) ||
           (patience > 0 && run->state.validations_since_best >= patience);
}

static Snapshot snapshot(const Run *run) {
    const RunState *state = &run->state;
    return (Snapshot){
        .step = state->step,
        .best_step = state->best_step,
        .seen = state->seen,
        .loss = state->loss,
        .average_loss = state->average_loss,
        .rate = rate_at(run->work.hyper, state->step),
        .best_score = state->best_score,
        .seconds = clock_seconds() - run->time_origin,
        .complete = is_complete(run),
        .loader = loader_usage(run->stepper.loader),
    };
}

// Whether to stop rather than start work of this length. The margin is for slow exits and schedulers' rounding.
static bool must_stop(Run *run, double work_seconds) {
    double margin = fmin(fmax(run->facts.walltime / 50, 0.25), 60);
    if (!run->stop_cause && *run->settings.stop_requested)
        run->stop_cause = ON_REQUEST;
    if (!run->stop_cause && clock_seconds() + work_seconds + 2 * run->longest_save + margin > run->facts.deadline)
        run->stop_cause = BEFORE_WALLTIME;
    return run->stop_cause != NULL;
}

static bool interrupts(void *run) {
    return must_stop(run, 0);
}

static bool is_multiple(int64_t step, int64_t interval) {
    return interval > 0 && step > 0 && step % interval == 0;
}

static bool validates_at(const Run *run, int64_t step) {
    const RunSettings *settings = &run->settings;
    bool due = is_multiple(step, settings->validation_steps) && step >= settings->first_validation;
    return settings->validation_steps > 0 && step > run->state.validated_step &&
           (due || step == run->work.hyper->max_batches);
}

static bool save_run_weights(Run *run, const char *suffix) {
    Activity before = profiler_switch(&run->stepper.profiler, ACTIVITY_SAVE);
    bool ok = save_weights(&run->files, run->work.engine, &run->state, suffix);
    profiler_switch(&run->stepper.profiler, before);
    return ok;
}

static bool save_run(Run *run) {
    if (!run->files.writes)
        return true;
    double start = clock_seconds();
    Activity before = profiler_switch(&run->stepper.profiler, ACTIVITY_SAVE);
    run->state.seconds = start - run->time_origin;
    bool ok = reporter_sync(run->reporter);
    if (ok)
        ok = save_checkpoint(&run->files, run->work.engine, &run->state);
    profiler_switch(&run->stepper.profiler, before);
    run->saved_at = clock_seconds();
    run->longest_save = fmax(run->save_timed ? run->longest_save : 0, run->saved_at - start);
    run->save_timed = true;
    return ok;
}

static bool save_run_if_changed(Run *run) {
    return run->files.saved_step == run->state.step || save_run(run);
}

static bool collect_step(Run *run) {
    RunState *state = &run->state;
    StepReport report;
    if (!stepper_collect(&run->stepper, &report))
        return false;
    if (!isfinite(report.loss)) {
        error_set("%s: the loss is %s at step %lld, so training has diverged; lower learning_rate or add burn_in",
                  config_path(run->work.engine->network->config), isnan(report.loss) ? "NaN" : "infinite",
                  (long long)state->step + 1);
        if (run->files.saved_step >= 0)
            error_set("%s. The checkpoint of step %lld is kept", error_message(), (long long)run->files.saved_step);
        return false;
    }
    state->step++;
    state->optimiser_step++;
    state->seen += (uint64_t)run->work.hyper->batch;
    state->loss = report.loss;
    state->average_loss = state->average_loss == 0 ? report.loss : 0.9 * state->average_loss + 0.1 * report.loss;
    return reporter_step(run->reporter, snapshot(run), &report, validates_at(run, state->step));
}

static bool collect_all_steps(Run *run) {
    while (run->stepper.outstanding > 0)
        if (!collect_step(run))
            return false;
    return true;
}

// The checkpoint comes first. A run that dies or stops in a validation, or just after, then repeats it on the same
// weights, so that _best and the best score always agree.
static bool validate(Run *run) {
    RunState *state = &run->state;
    if (!save_run_if_changed(run))
        return false;
    Activity before = profiler_switch(&run->stepper.profiler, ACTIVITY_VALIDATE);
    Outcome outcome = evaluator_run(&run->evaluator, &state->score);
    profiler_switch(&run->stepper.profiler, before);
    if (outcome != OUTCOME_DONE)
        return outcome == OUTCOME_INTERRUPTED;
    state->validated_step = state->step;
    state->validations_since_best++;
    if (headline(&state->score) > state->best_score) {
        if (!save_run_weights(run, "_best.weights"))
            return false;
        state->best_score = headline(&state->score);
        state->best_step = state->step;
        state->validations_since_best = 0;
    }
    return reporter_validation(run->reporter, snapshot(run), &state->score, run->evaluator.mistakes);
}

// One step, and whatever is due after it.
static bool take_step(Run *run) {
    Engine *engine = run->work.engine;
    AveragingSteps averaging = averaging_steps(run->work.hyper);
    int64_t step = run->stepper.queued.step + 1;
    if (step >= averaging.first && step <= averaging.last && !run->state.averaging) {
        if (!engine_copy(engine, STATE_AVERAGE, STATE_PARAMETERS))
            return false;
        run->state.averaging = true;
    }
    Outcome outcome = stepper_queue(&run->stepper);
    if (outcome != OUTCOME_DONE)
        return outcome == OUTCOME_INTERRUPTED;
    bool adopts_average = step == averaging.last, validates = validates_at(run, step);
    bool keeps = is_multiple(step, run->settings.keep_steps), saves = is_multiple(step, run->settings.checkpoint_steps);
    if (!adopts_average && !keeps && !saves && !validates && step != run->work.hyper->max_batches)
        return !stepper_is_full(&run->stepper) || collect_step(run);

    // All that follows needs the device idle.
    char suffix[32];
    snprintf(suffix, sizeof suffix, "_%lld.weights", (long long)step);
    if (!collect_all_steps(run))
        return false;
    if (adopts_average && !engine_copy(engine, STATE_PARAMETERS, STATE_AVERAGE))
        return false;
    if (keeps && !save_run_weights(run, suffix))
        return false;
    if (saves && !save_run(run))
        return false;
    return !validates || validate(run);
}

// Signals and clocks differ between ranks, so they agree here, between steps, on whether to save and whether to stop.
static bool agree(Run *run, double step_seconds) {
    enum { STOP_REQUESTED, WALLTIME_ENDS, SAVE_IS_DUE, LONGEST_SAVE, VOTE_COUNT };
    double votes[VOTE_COUNT] = {0};
    // Only the rank that saves looks a step ahead: the others' steps include waiting for its saves.
    bool saver = run->files.writes;
    if (!is_complete(run)) {
        must_stop(run, saver ? step_seconds : 0);
        bool unsaved = run->stepper.queued.step > MAX(run->files.saved_step, run->first_step);
        double at_risk = clock_seconds() + step_seconds - run->saved_at; // the work that a kill could lose
        votes[SAVE_IS_DUE] = saver && unsaved && at_risk >= run->settings.checkpoint_seconds;
    }
    votes[STOP_REQUESTED] = run->stop_cause == ON_REQUEST;
    votes[WALLTIME_ENDS] = run->stop_cause == BEFORE_WALLTIME;
    votes[LONGEST_SAVE] = saver ? run->longest_save : 0;
    if (!stepper_sum(&run->stepper, votes, VOTE_COUNT))
        return false;
    run->stop_cause = votes[STOP_REQUESTED] > 0 ? ON_REQUEST : votes[WALLTIME_ENDS] > 0 ? BEFORE_WALLTIME : NULL;
    run->longest_save = votes[LONGEST_SAVE];
    if (votes[SAVE_IS_DUE] == 0)
        return true;
    if (!collect_all_steps(run))
        return false;
    return save_run(run);
}

static bool begin(Run *run) {
    bool resumed = run->checkpoint.text[0] != '\0';
    bool validation_owed = resumed && validates_at(run, run->state.step);
    run->stepper.interrupt = run->evaluator.inference.runner.interrupt = (Interrupt){interrupts, run};
    run->saved_at = clock_seconds();
    run->time_origin = run->saved_at - run->state.seconds;
    // Until one is timed: three copies of the weights, to a slow network disk.
    run->longest_save = 0.1 + 3 * (double)weights_array_bytes(run->work.engine->network) / 50e6;
    hear_all_ranks();
    if (!run_files_begin(&run->files, run->work.data, resumed))
        return false;
    int64_t logged_step = run->state.step - validation_owed;
    if (!reporter_open(&run->reporter, &run->facts, &run->stepper.profiler, snapshot(run), logged_step, resumed))
        return false;
    if (validation_owed && !validate(run))
        return false;
    return agree(run, 0);
}

static bool finish(Run *run) {
    const RunState *state = &run->state;
    if (state->step != run->work.hyper->max_batches)
        note("stopping early: no better score in %lld validations, since step %lld",
             (long long)state->validations_since_best, (long long)state->best_step);
    if (!save_run_weights(run, "_final.weights"))
        return false;
    run->state.final_step = state->step;
    return save_run(run);
}

static bool stop(Run *run) {
    if (!save_run_if_changed(run))
        return false;
    note("stopped %s at step %lld, with a checkpoint; the same command resumes", run->stop_cause,
         (long long)run->state.step);
    if (run->state.step == run->first_step && run->stop_cause == BEFORE_WALLTIME)
        warn("the walltime was too short for a single step; ask for more");
    return true;
}

static double stepping_seconds(const Run *run) {
    const double *wall = run->stepper.profiler.profile.wall;
    return wall[ACTIVITY_LOAD] + wall[ACTIVITY_COMPUTE] + wall[ACTIVITY_EXCHANGE];
}

static bool train(Run *run) {
    if (!begin(run))
        return false;
    while (!is_complete(run) && !run->stop_cause) {
        double before = stepping_seconds(run);
        if (!take_step(run))
            return false;
        if (!agree(run, stepping_seconds(run) - before))
            return false;
    }
    if (!collect_all_steps(run))
        return false;
    return run->stop_cause ? stop(run) : finish(run);
}

Outcome run_train(Run *run, JobSummary *summary) {
    const RunState *state = &run->state;
    bool had_finished = run->files.writes && is_complete(run) && state->final_step == state->step &&
                        path_exists(run_file(&run->files, "_final.weights").text);
    if (!ranks_any(&had_finished))
        return OUTCOME_FAILED;
    if (had_finished)
        note("this run finished earlier, at step %lld, so nothing was trained; use --fresh to start again, --out for "
             "another folder, or a higher %s to continue",
             (long long)state->step, state->step == run->work.hyper->max_batches ? "max_batches" : "--patience");
    else if (!train(run))
        return OUTCOME_FAILED;
    if (had_finished)
        recall_learning(run->files.prefix.text, summary);
    reporter_finish(run->reporter, run->stop_cause, summary);
    if (!ranks_meet())
        return OUTCOME_FAILED;
    return run->stop_cause ? OUTCOME_INTERRUPTED : OUTCOME_DONE;
}
