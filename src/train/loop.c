#include "train/loop.h"

#include "base/clock.h"
#include "report/learning.h"
#include "report/listeners.h"
#include "run/model_file.h"
#include "train/rare_classes.h"
#include "train/saving.h"

#include <string.h>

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

static bool is_multiple(int64_t step, int64_t interval) {
    return interval > 0 && step > 0 && step % interval == 0;
}

static bool validates_at(const Run *run, int64_t step) {
    const RunSettings *settings = &run->settings;
    bool due = is_multiple(step, settings->validation_steps) && step >= settings->first_validation;
    return settings->validation_steps > 0 && step > MAX(run->state.validated_step, run->state.skipped_step) &&
           (due || step == run->work.hyper->max_batches);
}

static bool collect_step(Run *run) {
    RunState *state = &run->state;
    StepReport report;
    if (!stepper_collect(&run->stepper, &report))
        return false;
    state->first_loss = state->first_loss > 0 ? state->first_loss : report.loss;
    if (fmax(report.loss, state->average_loss) <= 5 * state->first_loss + 2 && isfinite(report.loss))
        state->exploded_step = 0;
    else if (state->exploded_step == 0)
        state->exploded_step = state->step + 1;
    run->diverged = !isfinite(report.loss);
    if (run->diverged)
        return lasting_failure() ||
               fail("%s: the loss is %s at step %lld, so training has diverged; lower learning_rate or add burn_in",
                    config_path(run->work.engine->network->config), isnan(report.loss) ? "NaN" : "infinite",
                    (long long)state->step + 1);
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
    loader_rest(run->stepper.loader);
    Outcome outcome = evaluator_run(&run->evaluator, &state->score);
    if (outcome == OUTCOME_DONE && run->reporter && is_best(run) && !evaluator_explain(&run->evaluator))
        return false;
    profiler_switch(&run->stepper.profiler, before);
    if (outcome != OUTCOME_DONE)
        return outcome == OUTCOME_INTERRUPTED;
    state->validated_step = state->step;
    state->validations_since_best++;
    if (!ranks_any(&run->best_is_lost))
        return false;
    if (is_best(run) || run->best_is_lost) {
        run->best_is_lost = false;
        if (!save_run_weights(run, "_best.weights"))
            return false;
        record_best(run);
    }
    return reporter_validation(run->reporter, snapshot(run), &state->score, run->evaluator.mistakes);
}

// One step, and whatever is due after it.
static bool take_step(Run *run) {
    Engine *engine = run->work.engine;
    AveragingSteps averaging = averaging_steps(run->work.hyper);
    int64_t step = run->stepper.queued.step + 1;
    if (!favour_rare_classes(&run->work, false, &run->state.favours_rare))
        return false;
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
    run->state.averaging &= !adopts_average; // A longer schedule starts a new average.
    if (!favour_rare_classes(&run->work, step == run->work.hyper->max_batches, &run->state.favours_rare))
        return false;
    if (keeps && !save_run_weights(run, suffix))
        return false;
    if (saves && !save_run(run))
        return false;
    return !validates || validate(run);
}

// Signals and clocks differ between ranks, so they agree here, between steps, on whether to save and whether to stop.
static bool agree(Run *run, double step_seconds) {
    enum { SAVE_IS_DUE = STOP_NONE, LONGEST_SAVE = STOP_COUNT, VOTE_COUNT }; // The others are the causes.
    double votes[VOTE_COUNT] = {0};
    // Only the rank that saves looks a step ahead: the others' steps include waiting for its saves.
    bool saver = run->files.writes;
    if (!is_complete(run)) {
        must_stop(run, saver ? step_seconds : 0);
        bool unsaved = run->stepper.queued.step > MAX(run->files.saved_step, run->first_step);
        double at_risk = clock_seconds() + step_seconds - run->saved_at; // the work that a kill could lose
        votes[SAVE_IS_DUE] = saver && unsaved && at_risk >= run->settings.checkpoint_seconds;
    }
    for (int cause = STOP_REQUESTED; cause < STOP_COUNT; cause++)
        votes[cause] = run->stop_cause == STOP_CAUSES[cause];
    votes[LONGEST_SAVE] = saver ? run->longest_save : 0;
    if (!stepper_sum(&run->stepper, votes, VOTE_COUNT))
        return false;
    for (int cause = STOP_COUNT - 1; cause >= STOP_REQUESTED; cause--)
        run->stop_cause = votes[cause] > 0 ? STOP_CAUSES[cause] : run->stop_cause;
    run->longest_save = votes[LONGEST_SAVE];
    if (votes[SAVE_IS_DUE] == 0)
        return true;
    if (!collect_all_steps(run))
        return false;
    return save_run(run);
}

static bool ran_out_of_time(const Run *run) {
    return run->stop_cause && run->stop_cause != STOP_CAUSES[STOP_REQUESTED];
}

// A finished model is kept when its run goes on, and so is the best one when the scores start again.
static bool open_files(Run *run, bool resumed) {
    RunFiles *files = &run->files;
    bool goes_on = resumed && run->state.final_step == run->state.step && run->state.step > 0 && !is_complete(run);
    if (!files->writes)
        return true;
    if ((goes_on || run->scores_restarted) && !keep_earlier(files, run->scores_restarted ? KEEP_SCORED : KEEP_FINISHED))
        return false;
    files->keeps_history = run->state.step > 0;
    if (run->scores_restarted)
        cJSON_DeleteItemFromObject(files->record, "score");
    bool ok = run_files_begin(files, run->work.data, run->work.engine->network, &run->settings.flags, resumed);
    run->facts.record = files->record;
    return ok;
}

static bool begin(Run *run) {
    bool resumed = run->checkpoint.text[0] != '\0';
    int64_t step = run->state.step;
    bool validation_owed = resumed && validates_at(run, step);
    run->saved_at = clock_seconds();
    run->time_origin = run->saved_at - run->state.seconds;
    watch_limits(run);
    hear_all_ranks();
    if (!open_files(run, resumed) || (run->files.writes && !place_file(&run->files, ".csv", &run->facts.history)))
        return false;
    if (!reporter_open(&run->reporter, &run->facts, &run->stepper.profiler, snapshot(run), step - validation_owed))
        return false;
    if ((validation_owed && !validate(run)) || !agree(run, 0))
        return false;
    if (!validation_owed || run->state.validated_step == step || !ran_out_of_time(run))
        return true;
    // Every later job would end in the same place.
    warn("a whole job is too short to validate step %lld, so the next job skips that; ask for more time, or use fewer "
         "validation images",
         (long long)step);
    run->state.skipped_step = step;
    return save_run(run);
}

static bool finish(Run *run) {
    const RunState *state = &run->state;
    if (state->step != run->work.hyper->max_batches)
        note("stopping early: no better score in %lld validations, since step %lld",
             (long long)state->validations_since_best, (long long)state->best_step);
    if (!save_run_weights(run, "_final.weights"))
        return false;
    run->state.final_step = state->step;
    return save_run(run) && run_files_finish(&run->files);
}

static bool stop(Run *run) {
    if (!save_run_if_changed(run))
        return false;
    note("stopped %s at step %lld, with a checkpoint; the same command resumes", run->stop_cause,
         (long long)run->state.step);
    if (run->state.step == run->first_step && ran_out_of_time(run))
        warn("the %s was too short for a single step; ask for more",
             run->stop_cause == STOP_CAUSES[STOP_WALLTIME] ? "walltime" : "limit on CPU time");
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

// A wait for the data ends in a failure when it is time to stop, and that is still a good stop.
static bool stops_after_failure(Run *run) {
    char failure[ERROR_CAPACITY];
    snprintf(failure, sizeof failure, "%s", error_message());
    if (ranks()->count == 1 && !run->diverged && collect_all_steps(run)) // A GPU may have one in hand.
        error_set("%s", failure);
    if (!save_after_failure(run) || ranks()->count > 1 || !run->reporter || run->save_failed || failure_lasts() ||
        !must_stop(run, 0))
        return false;
    warn("%s", failure);
    return stop(run);
}

// A job that was killed before its record could say that it had finished is finished again.
static bool recall_finish(const Run *run, JobSummary *summary) {
    const cJSON *record = run->files.record;
    if (!run->files.writes || !is_complete(run) || run->state.final_step != run->state.step ||
        !path_exists(run_file(&run->files, "_final.weights").text))
        return false;
    summary->run.learning = learning_word(json_string(record, "learning"));
    snprintf(summary->learning_verdict, sizeof summary->learning_verdict, "%s",
             json_string(record, "learning_verdict"));
    return !cJSON_HasObjectItem(record, "state") || strcmp(json_string(record, "state"), "finished") == 0;
}

// After all else, so that a stop loses no checkpoint to it. A run that had finished before may lack it, or have been
// given --folds since.
static bool leave_model(Run *run, bool had_finished) {
    RunFiles *files = &run->files;
    bool has_best = run->state.best_step > 0 && path_exists(run_file(files, "_best.weights").text);
    bool has_model = had_finished && path_exists(plain_or_spare(files->prefix.text, MODEL_EXTENSION).text);
    if (!files->writes || files->is_fold || (run->stop_cause && !has_best) || (has_model && !run->settings.flags.folds))
        return true;
    if ((!had_finished || open_files(run, true)) &&
        (has_model || save_model(files, run->work.engine->network, has_best ? "_best.weights" : "_final.weights")))
        return true;
    if (run->stop_cause)
        warn("%s", error_message());
    return run->stop_cause != NULL;
}

Outcome run_train(Run *run, JobSummary *summary) {
    const RunState *state = &run->state;
    bool had_finished = recall_finish(run, summary);
    if (!ranks_any(&had_finished))
        return OUTCOME_FAILED;
    if (had_finished)
        note("this run finished earlier, at step %lld, so nothing was trained; use --fresh to start again, --out for "
             "another folder, or a higher %s to continue",
             (long long)state->step,
             state->step == run->work.hyper->max_batches ? "max_batches or --epochs" : "--patience");
    else if (!train(run) && !stops_after_failure(run))
        return OUTCOME_FAILED;
    reporter_finish(run->reporter, run->stop_cause, summary);
    if (!leave_model(run, had_finished) || !ranks_meet())
        return OUTCOME_FAILED;
    return run->stop_cause ? OUTCOME_INTERRUPTED : OUTCOME_DONE;
}
