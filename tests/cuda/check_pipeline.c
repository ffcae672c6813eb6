// What only a run of several updates shows of the plug-in beside this program: replayed graphs, batches in flight,
// programs that come and go, and loss scaling.
#include "base/clock.h"
#include "base/memory.h"
#include "support/op_check.h"

#include "support/near.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGES = 4, PASSES = 5, UPDATES = 8 };

// Its activations are smooth, so two devices stay close over many updates.
static const char CLASSIFIER[] = "[net]\nheight=6\nwidth=6\nchannels=3\n"
                                 "[convolutional]\nfilters=12\nsize=3\npad=1\nbatch_normalize=1\nactivation=mish\n"
                                 "[dropout]\nprobability=.3\n"
                                 "[convolutional]\nfilters=16\nsize=3\npad=1\nactivation=tanh\n"
                                 "[route]\nlayers=0,2\ngroups=2\ngroup_id=1\n"
                                 "[convolutional]\nfilters=5\nactivation=swish\n"
                                 "[shortcut]\nfrom=0\n[avgpool]\n"
                                 "[connected]\noutput=4\nactivation=linear\n";

typedef struct {
    Network *network;
    Engine engine;
    Runner runner;
    TestBatch batch;
} Run;

static void must(bool succeeded) {
    require(succeeded, error_message());
}

static void prepare(Run *run, Runner *runner, bool training, int images) {
    PlanRequest request = {.training = training, .batch = images, .max_truths = MAX_TEST_TRUTHS};
    must(runner_plan(runner, &run->engine, request) && runner_prepare(runner));
}

static void start(Run *run, const char *device, Precision precision, const char *head) {
    char cfg[sizeof CLASSIFIER + 64];
    snprintf(cfg, sizeof cfg, "%s%s", CLASSIFIER, head);
    *run = (Run){.network = network_from_text(cfg)};
    must(run->network && engine_open(&run->engine, device, precision, 0));
    run->engine.network = run->network;
    for (int state = 0; state < STATE_COUNT; state++)
        must(engine_zero(&run->engine, (State)state));
    float *parameters = allocate(run->network->parameter_count, sizeof(float));
    assert_non_null(parameters);
    random_parameters(run->network, 1, parameters);
    must(run->engine.backend->write_state(run->engine.device, STATE_PARAMETERS, 0, run->network->parameter_count,
                                          parameters));
    free(parameters);
    prepare(run, &run->runner, true, IMAGES);
}

static void finish(Run *run) {
    runner_free(&run->runner);
    engine_close(&run->engine);
    network_free(run->network);
    free(run->batch.pixels);
}

static void run_pass(Run *run, Runner *runner, int number, bool accumulate) {
    run->batch.pass = (ReferencePass){.training = runner->plan.training,
                                      .images = runner->plan.batch,
                                      .input = run->network->input,
                                      .seed = 7,
                                      .first_sample = (uint64_t)number * IMAGES};
    must(random_batch(run->network, &run->batch) && run_test_batch(runner, &run->batch, accumulate));
}

static Update update_of(float rate, int passes) {
    return (Update){.rate = rate,
                    .momentum = 0.9f,
                    .per_image = 1.0f / (float)(IMAGES * passes),
                    .per_pass = 1.0f / (float)passes,
                    .average = true,
                    .average_keep = 0.5f};
}

static float *read_array(Run *run, State state) {
    float *values = allocate(run->network->parameter_count, sizeof(float));
    must(values &&
         run->engine.backend->read_state(run->engine.device, state, 0, run->network->parameter_count, values));
    return values;
}

// The largest difference, as a fraction of the largest value of `expected`.
static double gap_between(Run *actual, Run *expected, State state) {
    float *ours = read_array(actual, state), *theirs = read_array(expected, state);
    double gap = 0, largest = 1e-30;
    for (size_t i = 0; i < actual->network->parameter_count; i++) {
        gap = isfinite(ours[i]) ? fmax(gap, fabsf(ours[i] - theirs[i])) : INFINITY;
        largest = fmax(largest, fabsf(theirs[i]));
    }
    free(ours);
    free(theirs);
    return gap / largest;
}

// Two updates are outstanding throughout. Midway, a pass is dropped, and a larger program moves every buffer.
static void train(Run *run, StepReport reports[UPDATES]) {
    for (int step = 0; step < UPDATES; step++) {
        if (step == UPDATES / 2) {
            Runner validation;
            run_pass(run, &run->runner, 1000, false);
            prepare(run, &validation, false, 40 * IMAGES);
            run_pass(run, &validation, 2000, false);
            runner_free(&validation);
        }
        for (int pass = 0; pass < PASSES; pass++)
            run_pass(run, &run->runner, step * PASSES + pass, pass > 0);
        Update update = update_of(0.2f / (float)(step + 1), PASSES);
        must(runner_update(&run->runner, &update));
        if (step > 0)
            must(engine_collect(&run->engine, &reports[step - 1]));
    }
    must(engine_collect(&run->engine, &reports[UPDATES - 1]));
}

static void check_training(Precision precision, double tolerance) {
    Run cpu, cuda;
    StepReport expected[UPDATES], actual[UPDATES];
    start(&cpu, "cpu", PRECISION_FP32, "[softmax]\n");
    start(&cuda, "cuda", precision, "[softmax]\n");
    train(&cpu, expected);
    double began = clock_seconds(), busy = 0;
    train(&cuda, actual);
    for (int step = 0; step < UPDATES; step++) {
        assert_true(fabs(actual[step].loss / expected[step].loss - 1) < tolerance);
        assert_true(actual[step].upload_seconds > 0 && actual[step].compute_seconds > 0);
        assert_true(actual[step].upload_start > (step ? actual[step - 1].upload_start : began));
        assert_true(actual[step].compute_start >= actual[step].upload_start);
        busy += actual[step].compute_seconds;
    }
    assert_true(busy < clock_seconds() - began);
    assert_int_equal(cuda.runner.replays, cuda.runner.passes - 1);
    const State states[] = {STATE_PARAMETERS, STATE_VELOCITY, STATE_AVERAGE};
    for (int i = 0; i < COUNT_OF(states); i++)
        assert_true(gap_between(&cuda, &cpu, states[i]) < tolerance);
    finish(&cpu);
    finish(&cuda);
}

static void fp32_training_follows_the_cpu(void **state) {
    (void)state;
    check_training(PRECISION_FP32, 1e-4);
}

static void mixed_training_follows_the_cpu(void **state) {
    (void)state;
    check_training(PRECISION_MIXED, 5e-3);
}

static double repeat_first_update(Run *run, Update update) {
    StepReport report = {0};
    run_pass(run, &run->runner, 0, false);
    must(runner_update(&run->runner, &update) && engine_collect(&run->engine, &report));
    return report.loss;
}

static void overflow_changes_nothing_until_the_scale_fits(void **state) {
    (void)state;
    Run cpu, cuda;
    start(&cpu, "cpu", PRECISION_FP32, "[cost]\nscale=1000000\n");
    start(&cuda, "cuda", PRECISION_MIXED, "[cost]\nscale=1000000\n");
    Update update = update_of(1e-7f, 1);
    int skipped = 0;
    for (; isfinite(repeat_first_update(&cuda, update)) && gap_between(&cuda, &cpu, STATE_PARAMETERS) == 0; skipped++) {
        assert_true(gap_between(&cuda, &cpu, STATE_VELOCITY) == 0 && gap_between(&cuda, &cpu, STATE_AVERAGE) == 0);
        assert_true(skipped < 12);
    }
    assert_true(skipped >= 3);
    repeat_first_update(&cpu, update);
    assert_true(gap_between(&cuda, &cpu, STATE_DELTAS) < 5e-3 && gap_between(&cuda, &cpu, STATE_VELOCITY) < 5e-3);
    finish(&cpu);
    finish(&cuda);
}

static void a_collapsed_scale_gives_a_nan_loss(void **state) {
    (void)state;
    Run untouched, cuda;
    start(&untouched, "cpu", PRECISION_FP32, "[cost]\n");
    start(&cuda, "cuda", PRECISION_MIXED, "[cost]\nscale=1e12\n");
    int updates = 0;
    while (!isnan(repeat_first_update(&cuda, update_of(0.1f, 1))))
        assert_true(++updates < 20);
    assert_true(updates > 0 && gap_between(&cuda, &untouched, STATE_PARAMETERS) == 0);
    finish(&untouched);
    finish(&cuda);
}

// On a real GPU the libraries take memory of their own as well, so the figures can be compared only in emulation.
static void usage_is_reported_and_matches_the_footprint(void **state) {
    (void)state;
    Run run = {.network = network_from_text(CLASSIFIER)};
    must(run.network && engine_open(&run.engine, "cuda", PRECISION_MIXED, 0));
    run.engine.network = run.network;
    DeviceUsage before, after;
    run.engine.backend->usage(run.engine.device, &before);
    prepare(&run, &run.runner, true, 64);
    Runner validation; // It needs less of some buffers, and more of others.
    prepare(&run, &validation, false, 64);
    run.engine.backend->usage(run.engine.device, &after);
    size_t footprint = run.engine.backend->footprint(run.engine.device, (Plan[]){run.runner.plan, validation.plan}, 2);
    runner_free(&validation);
    bool emulated = strstr(run.engine.info.name, "Emulated") != NULL;
    finish(&run);
    if (!emulated)
        skip();
    assert_true(after.utilisation == 0.97f);
    assert_int_equal(after.memory_used - before.memory_used, footprint);
}

static void *take_step(void *run) {
    repeat_first_update(run, update_of(0.1f, 1));
    return NULL;
}

// With one GPU, both runs are on it.
static void calls_reach_their_own_gpu_from_any_thread(void **state) {
    (void)state;
    Run cpu, first, last;
    char name[32];
    pthread_t thread;
    start(&cpu, "cpu", PRECISION_FP32, "[softmax]\n");
    start(&first, "cuda:0", PRECISION_FP32, "[softmax]\n");
    snprintf(name, sizeof name, "cuda:%d", first.engine.info.device_count - 1);
    start(&last, name, PRECISION_FP32, "[softmax]\n");
    take_step(&cpu);
    take_step(&first);
    assert_true(pthread_create(&thread, NULL, take_step, &last) == 0 && pthread_join(thread, NULL) == 0);
    assert_true(gap_between(&first, &cpu, STATE_PARAMETERS) < 1e-4 &&
                gap_between(&last, &cpu, STATE_PARAMETERS) < 1e-4);
    finish(&cpu);
    finish(&first);
    finish(&last);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fp32_training_follows_the_cpu),
                                       cmocka_unit_test(mixed_training_follows_the_cpu),
                                       cmocka_unit_test(overflow_changes_nothing_until_the_scale_fits),
                                       cmocka_unit_test(a_collapsed_scale_gives_a_nan_loss),
                                       cmocka_unit_test(calls_reach_their_own_gpu_from_any_thread),
                                       cmocka_unit_test(usage_is_reported_and_matches_the_footprint)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
