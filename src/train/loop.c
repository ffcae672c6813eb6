// The training loop.
#include "base/clock.h"
#include "report/reporter.h"

#include <stdatomic.h>

static const char ON_REQUEST[] = "on request", AHEAD_OF_WALLTIME[] = "ahead of the walltime";
static atomic_bool stop_asked;

void trainer_stop(void) {
    stop_asked = true;
}

// Whether to stop rather than start work of this length. The margin is for slow exits and schedulers' rounding.
static bool must_stop(Run *run, double work_seconds) {
    double margin = fmin(fmax(run->walltime / 50, 0.25), 60);
    if (!run->stop_cause && stop_asked)
        run->stop_cause = ON_REQUEST;
    if (!run->stop_cause && clock_seconds() + work_seconds + 2 * run->longest_save + margin > run->deadline)
        run->stop_cause = AHEAD_OF_WALLTIME;
    return run->stop_cause != NULL;
}

static bool interrupts(void *run) {
    return must_stop(run, 0);
}

static bool is_multiple(int64_t step, int64_t interval) {
    return interval > 0 && step > 0 && step % interval == 0;
}

static bool validates_at(const Run *run, int64_t step) {
    const Trainer *trainer = run->trainer;
    bool warming_up = trainer->options.darknet && step < trainer->recipe.burn_in;
    return run->validate_every > 0 && step > run->state.validated_step &&
           (step == trainer->recipe.max_batches || (is_multiple(step, run->validate_every) && !warming_up));
}

static bool keeps_at(const Run *run, int64_t step) {
    const Trainer *trainer = run->trainer;
    int interval = trainer->options.keep_every;
    if (interval == 0 && trainer->options.darknet) {
        bool long_run = trainer->network->detector && trainer->recipe.max_batches >= 10000;
        interval = run->data->save_weights ? run->data->save_weights : long_run ? 10000 : 1000;
    }
    return is_multiple(step, interval);
}

static bool saves_at(const Run *run, int64_t step) {
    return run->trainer->options.darknet && is_multiple(step, run->data->save_last ? run->data->save_last : 100);
}

static bool collect_step(Run *run) {
    RunState *state = &run->state;
    StepReport report;
    if (!stepper_collect(&run->stepper, &report))
        return false;
    if (!isfinite(report.loss)) {
        error_set("%s: the loss is %s at step %lld, so training has diverged; lower learning_rate or add burn_in",
                  config_path(run->trainer->network->config), isnan(report.loss) ? "NaN" : "infinite",
                  (long long)state->step + 1);
        return run->saved_step >= 0 &&
               fail("%s. The checkpoint of step %lld is kept", error_message(), (long long)run->saved_step);
    }
    bool first = state->average_loss == 0;
    state->step++;
    state->optimiser_step++;
    state->seen += (uint64_t)run->trainer->recipe.batch;
    state->loss = report.loss;
    state->average_loss = first ? report.loss : 0.9 * state->average_loss + 0.1 * report.loss;
    return !is_first_rank() || monitor_step(run, &report, validates_at(run, state->step));
}

static bool drain(Run *run) {
    while (run->stepper.outstanding > 0)
        if (!collect_step(run))
            return false;
    return true;
}

static bool record_score(Run *run) {
    const TrainerScore *score = &run->trainer->score;
    RunState *state = &run->state;
    bool best = headline(score) > state->best_score;
    if (best && !save_run_weights(run, "_best.weights"))
        return false;
    state->validated_step = state->step;
    state->validations_since_best = best ? 0 : state->validations_since_best + 1;
    if (best) {
        state->best_score = headline(score);
        state->best_step = state->step;
    }
    state->images = score->images;
    state->k = score->k;
    state->validation_loss = score->loss;
    state->top1 = score->top1;
    state->top_k = score->top_k;
    state->map50 = score->map50;
    state->map50_95 = score->map50_95;
    return !is_first_rank() || monitor_validation(run, best);
}

// The checkpoint comes first. A run that dies or stops in a validation, or just after, then repeats it on the same
// weights, so that _best and the best score cannot part.
static bool validate(Run *run) {
    if (run->saved_step != run->state.step && !save_checkpoint(run))
        return false;
    Activity before = timesheet_switch(&run->stepper.timesheet, ACTIVITY_VALIDATE);
    run->evaluator.inference.runner.interrupt = run->stepper.interrupt;
    bool scored = evaluator_run(&run->evaluator);
    timesheet_switch(&run->stepper.timesheet, before);
    return scored ? record_score(run) : run->evaluator.interrupted;
}

static bool keep_snapshot(Run *run) {
    char suffix[32];
    snprintf(suffix, sizeof suffix, "_%lld.weights", (long long)run->state.step);
    return save_run_weights(run, suffix);
}

// One update, and whatever is due after it. Those things need the device idle.
static bool take_step(Run *run) {
    Engine *engine = &run->trainer->engine;
    AveragingSteps averaging = recipe_averaging(&run->trainer->recipe);
    int64_t step = run->stepper.queued.step + 1;
    if (step >= averaging.first && step <= averaging.last && !run->state.averaging) {
        if (!engine_copy(engine, STATE_AVERAGE, STATE_PARAMETERS))
            return false;
        run->state.averaging = true;
    }
    if (!stepper_queue(&run->stepper))
        return run->stepper.interrupted;
    bool adopts = step == averaging.last, keeps = keeps_at(run, step), validates = validates_at(run, step);
    bool saves = saves_at(run, step);
    if (!adopts && !keeps && !validates && !saves && step != run->trainer->recipe.max_batches)
        return !stepper_is_full(&run->stepper) || collect_step(run);
    return drain(run) && (!adopts || engine_copy(engine, STATE_PARAMETERS, STATE_AVERAGE)) &&
           (!keeps || keep_snapshot(run)) && (!saves || save_checkpoint(run)) && (!validates || validate(run));
}

// Signals and clocks differ between ranks, so all that follows from them is settled here, between steps. The timer
// looks a step ahead, since it bounds the work that a kill can lose.
static bool settle(Run *run, double step_seconds) {
    bool complete = run_is_complete(run);
    if (!complete)
        must_stop(run, step_seconds);
    bool saves = is_first_rank() && !complete && run->stepper.queued.step > MAX(run->saved_step, run->first_step) &&
                 clock_seconds() + step_seconds - run->saved_at >= run->trainer->options.checkpoint_every;
    double votes[] = {run->stop_cause == ON_REQUEST, run->stop_cause == AHEAD_OF_WALLTIME, saves,
                      is_first_rank() ? run->longest_save : 0};
    if (!stepper_sum(&run->stepper, votes, COUNT_OF(votes)))
        return false;
    run->stop_cause = votes[0] > 0 ? ON_REQUEST : votes[1] > 0 ? AHEAD_OF_WALLTIME : NULL;
    run->longest_save = votes[3];
    return votes[2] == 0 || (drain(run) && save_checkpoint(run));
}

static bool finish(Run *run) {
    const RunState *state = &run->state;
    if (state->step != run->trainer->recipe.max_batches)
        note("stopping early: no better score in %lld validations, since step %lld",
             (long long)state->validations_since_best, (long long)state->best_step);
    if (!save_run_weights(run, "_final.weights"))
        return false;
    run->state.final_step = state->step;
    run->keep_previous |= run->saved_step == state->step; // The fallback stays an earlier step, not a twin of this one.
    run->keep_previous &= path_exists(run_path(run, ".checkpoint.previous").text);
    return save_checkpoint(run);
}

static bool stop(Run *run) {
    if (run->saved_step != run->state.step && !save_checkpoint(run))
        return false;
    note("stopped %s at step %lld, with a checkpoint; the same command resumes", run->stop_cause,
         (long long)run->state.step);
    if (run->state.step == run->first_step && run->stop_cause == AHEAD_OF_WALLTIME)
        warn("the walltime left no room for a single step; ask for more");
    return true;
}

static bool train(Run *run) {
    bool validation_owed = run->resumed && validates_at(run, run->state.step);
    run->stepper.interrupt = (Interrupt){interrupts, run};
    run->started = run->saved_at = clock_seconds();
    hear_all_ranks();
    if ((is_first_rank() && (!folder_begin(run) || !monitor_open(run, validation_owed))) ||
        (validation_owed && !validate(run)) || !settle(run, 0))
        return false;
    const double *spent = run->stepper.timesheet.seconds;
    while (!run_is_complete(run) && !run->stop_cause) {
        double before = spent[ACTIVITY_LOAD] + spent[ACTIVITY_COMPUTE] + spent[ACTIVITY_EXCHANGE];
        if (!take_step(run))
            return false;
        double step_seconds = spent[ACTIVITY_LOAD] + spent[ACTIVITY_COMPUTE] + spent[ACTIVITY_EXCHANGE] - before;
        if (!settle(run, is_first_rank() ? step_seconds : 0)) // The others' steps include waiting for its saves.
            return false;
    }
    return drain(run) && (run->stop_cause ? stop(run) : finish(run)) && (!is_first_rank() || monitor_finish(run));
}

static bool had_finished(const Run *run) {
    if (!run_is_complete(run) || run->state.final_step != run->state.step ||
        !path_exists(run_path(run, "_final.weights").text))
        return false;
    note("this run finished earlier, at step %lld, so nothing was trained; pass --fresh to start over, --out for "
         "another folder, or a higher %s to go on",
         (long long)run->state.step,
         run->state.step == run->trainer->recipe.max_batches ? "max_batches" : "--patience");
    return true;
}

TrainerStatus trainer_train(Trainer *trainer, const TrainerRun **run) {
    Run job;
    trainer->run = (TrainerRun){.bottleneck = "", .verdict = ""};
    bool ok = run_plan(&job, trainer, true) && run_start(&job);
    bool finished = ok && is_first_rank() && had_finished(&job);
    ok = ok && ranks_any(&finished) && (finished || train(&job)) && ranks_meet();
    if (ok) {
        trainer->result_path = run_path(&job, job.stop_cause ? "_last.weights" : "_final.weights");
        trainer->run.steps = job.state.step;
        trainer->run.steps_trained = job.state.step - job.first_step;
        trainer->run.loss = job.state.average_loss;
        trainer->run.score = job.state.validated_step > 0 ? &trainer->score : NULL;
        trainer->run.score_step = job.state.validated_step;
        trainer->run.weights = trainer->result_path.text;
    }
    trainer->weights_ready &= ok;
    run_free(&job);
    stop_asked = false;
    *run = &trainer->run;
    return !ok ? TRAINER_ERROR : job.stop_cause ? TRAINER_STOPPED : TRAINER_OK;
}
