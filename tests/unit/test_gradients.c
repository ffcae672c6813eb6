// Deltas against differences of the loss: the float64 reference's, which vouches for it, and the CPU back end's own.
#include "backends/math/random.h"
#include "base/memory.h"
#include "support/op_check.h"

#include "support/near.h"

#include <stdlib.h>
#include <string.h>

#define assert_ok(call) require(call, error_message())

typedef struct {
    Network *network;
    float *parameters;
    TestBatch batch;
} Problem;

static Problem make_problem(const char *cfg, uint64_t seed, int images) {
    Problem problem = {.network = network_from_text(cfg)};
    assert_ok(problem.network != NULL);
    problem.parameters = allocate(problem.network->parameter_count, sizeof(float));
    assert_ok(problem.parameters != NULL);
    random_parameters(problem.network, seed, problem.parameters);
    problem.batch.pass =
        (ReferencePass){.training = true, .images = images, .input = problem.network->input, .seed = seed};
    assert_ok(random_batch(problem.network, &problem.batch));
    return problem;
}

static void free_problem(Problem *problem) {
    free(problem->batch.pixels);
    free(problem->parameters);
    network_free(problem->network);
}

// A delta is minus the gradient times this. It is 0 where darknet's delta is no gradient of the logged loss.
static double delta_per_gradient(const Network *network) {
    const Layer *head = &network->layers[network->layer_count - 1];
    head -= layer_is_inert(head);
    const ClassLoss *loss = &head->operation.loss;
    if (network->detector || loss->groups > 1)
        return 0;
    return head->operation.op == OP_COST ? loss->scale / 2 : loss->scale * loss->temperature;
}

static double reference_loss(Reference *reference, const Problem *problem, size_t index, double shift) {
    reference->parameters[index] = problem->parameters[index] + shift;
    reference_begin_update(reference);
    assert_ok(reference_pass(reference, &problem->batch.pass));
    reference->parameters[index] = problem->parameters[index];
    return reference->loss;
}

// Returns how many parameters it tried: one of each learned array.
static int check_reference(const Problem *problem, const char *name) {
    const double step = 1e-7, factor = delta_per_gradient(problem->network);
    Reference *reference = reference_new(problem->network);
    assert_ok(reference != NULL);
    for (size_t i = 0; i < problem->network->parameter_count; i++)
        reference->parameters[i] = problem->parameters[i];
    int tried = 0;
    for (int layer = 0; layer < problem->network->layer_count && factor > 0; layer++) {
        const ParameterArray *arrays = problem->network->layers[layer].arrays;
        for (int i = 0; i < problem->network->layers[layer].array_count; i++) {
            if (arrays[i].kind >= PARAMETER_MEANS)
                continue;
            size_t index =
                arrays[i].offset + random_at(problem->batch.pass.seed, (uint64_t)tried++) % array_floats(&arrays[i]);
            double above = reference_loss(reference, problem, index, step), delta = reference->deltas[index];
            double below = reference_loss(reference, problem, index, -step);
            delta = (delta + reference->deltas[index]) / 2;
            double expected = factor * (below - above) / (2 * step);
            if (!(fabs(delta - expected) <= 1e-6 * (fabs(delta) + above)))
                fail_msg("%s: %s of layer %d have a delta of %g, not %g", name, ARRAY_NAMES[arrays[i].kind], layer,
                         delta, expected);
        }
    }
    reference_free(reference);
    return tried;
}

static void the_reference_gives_the_gradient(void **state) {
    (void)state;
    int tried = 0;
    for (int family = 0; family < op_family_count(); family++)
        for (int variant = 0; variant < op_family_size(family); variant++) {
            OpCase op_case;
            op_case_make(family, variant, &op_case);
            if (!op_case.essential)
                continue;
            Problem problem = make_problem(op_case.cfg, op_case.seed, 3);
            tried += check_reference(&problem, op_case.name);
            free_problem(&problem);
        }
    assert_true(tried > 300);
}

// The emulated GPU runs only the essential cases, as the test above does.
static void every_op_has_an_essential_case(void **state) {
    (void)state;
    bool seen[OP_COUNT] = {[OP_INPUT] = true};
    for (int family = 0; family < op_family_count(); family++)
        for (int variant = 0; variant < op_family_size(family); variant++) {
            OpCase op_case;
            op_case_make(family, variant, &op_case);
            Network *network = network_from_text(op_case.cfg);
            assert_non_null(network);
            for (int i = 0; op_case.essential && i < network->layer_count; i++)
                seen[network->layers[i].operation.op] = true;
            network_free(network);
        }
    for (int op = 0; op < OP_COUNT; op++)
        if (!seen[op])
            fail_msg("op %d is in no essential case; add its layer to PLACED_LAYERS in op_cases.c", op);
}

// An update at a rate of 0 collects the loss and changes no weight.
static double device_loss(Runner *runner, const Problem *problem, const float *parameters, float *deltas) {
    Engine *engine = runner->engine;
    size_t count = problem->network->parameter_count;
    StepReport report;
    assert_ok(engine->backend->write_state(engine->device, STATE_PARAMETERS, 0, count, parameters));
    assert_ok(run_test_batch(runner, &problem->batch, false));
    assert_ok(!deltas || engine->backend->read_state(engine->device, STATE_DELTAS, 0, count, deltas));
    assert_ok(runner_update(runner, &(Update){.per_image = 1, .per_pass = 1}));
    assert_ok(engine_collect(engine, &report));
    return report.loss;
}

// fp32 needs a long step, so the networks are smooth, and a whole array moves at once, along its own delta.
static void check_array(Runner *runner, const Problem *problem, const float *deltas, ParameterArray array) {
    size_t count = problem->network->parameter_count;
    double length = 0, losses[2];
    for (size_t i = array.offset; i < array.offset + array_floats(&array); i++)
        length = hypot(length, deltas[i]);
    assert_true(length > 0.02);
    double step = fmin(0.01, 0.05 / length);
    float *moved = allocate(count, sizeof *moved);
    assert_ok(moved != NULL);
    for (int side = 0; side < 2; side++) {
        memcpy(moved, problem->parameters, count * sizeof *moved);
        for (size_t i = array.offset; i < array.offset + array_floats(&array); i++)
            moved[i] += (float)((side ? step : -step) * deltas[i] / length);
        losses[side] = device_loss(runner, problem, moved, NULL);
    }
    free(moved);
    assert_near(delta_per_gradient(problem->network) * (losses[0] - losses[1]) / (2 * step), length, 0.01 * length);
}

static void the_cpu_gives_the_gradient(void **state) {
    Problem problem = make_problem(*state, 5, 8);
    Engine engine = {0};
    Runner runner;
    assert_ok(engine_open(&engine, "cpu", PRECISION_FP32, 0));
    engine.network = problem.network;
    assert_ok(engine_zero(&engine, STATE_PARAMETERS) && engine_zero(&engine, STATE_DELTAS) &&
              engine_zero(&engine, STATE_VELOCITY));
    assert_ok(
        runner_plan(&runner, &engine, (PlanRequest){.training = true, .batch = 8, .max_truths = MAX_TEST_TRUTHS}));
    float *deltas = allocate(problem.network->parameter_count, sizeof *deltas);
    assert_ok(deltas && runner_prepare(&runner));
    device_loss(&runner, &problem, problem.parameters, deltas);
    for (int layer = 0; layer < problem.network->layer_count; layer++) {
        const ParameterArray *arrays = problem.network->layers[layer].arrays;
        for (int i = 0; i < problem.network->layers[layer].array_count; i++)
            if (arrays[i].kind < PARAMETER_MEANS)
                check_array(&runner, &problem, deltas, arrays[i]);
    }
    free(deltas);
    runner_free(&runner);
    engine_close(&engine);
    free_problem(&problem);
}

#define NET "[net]\nheight=7\nwidth=9\nchannels=3\n"

static char batch_norm[] = NET "[convolutional]\nfilters=16\nsize=3\npad=1\nbatch_normalize=1\nactivation=swish\n"
                               "[convolutional]\nfilters=17\nsize=3\npad=1\nbatch_normalize=1\nactivation=mish\n"
                               "[batchnorm]\n"
                               "[convolutional]\nfilters=17\ngroups=17\nsize=3\nstride=2\nactivation=tanh\n"
                               "[connected]\noutput=9\nbatch_normalize=1\nactivation=tanh\n"
                               "[connected]\noutput=4\nactivation=linear\n[softmax]\n";

static char branches[] = NET "[convolutional]\nfilters=8\nsize=5\npad=1\nactivation=tanh\n"
                             "[convolutional]\nfilters=8\ngroups=2\nsize=3\npad=1\ndilation=2\nactivation=gelu\n"
                             "[shortcut]\nfrom=0\n[dropout]\n[avgpool]\n[convolutional]\nfilters=8\n"
                             "[scale_channels]\nfrom=2\n[route]\nlayers=-1,0\n[upsample]\n"
                             "[convolutional]\nfilters=3\nstride=3\nactivation=linear\n[avgpool]\n[cost]\n";

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_gives_the_gradient),
        cmocka_unit_test(every_op_has_an_essential_case),
        {"the_cpu_gives_the_gradient_through_batch_norm", the_cpu_gives_the_gradient, NULL, NULL, batch_norm},
        {"the_cpu_gives_the_gradient_through_branches", the_cpu_gives_the_gradient, NULL, NULL, branches},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
