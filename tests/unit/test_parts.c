// Inference in which each worker takes its own images through the network.
#include "backends/math/random.h"
#include "base/isa.h"
#include "base/memory.h"
#include "base/team.h"
#include "model/tail.h"
#include "runtime/devices.h"

#include "support/scratch.h"

#include <stdlib.h>
#include <string.h>

enum { IMAGES = 6, PASSES = 3 };

#define NET "[net]\nwidth=40\nheight=24\nchannels=3\n"
#define CONV(keys) "[convolutional]\npad=1\nbatch_normalize=1\n" keys "\n"
#define BODY                                                                                                           \
    NET CONV("filters=16\nsize=3\nactivation=leaky") CONV("filters=24\nsize=1\nactivation=swish")                      \
        CONV("filters=24\ngroups=24\nsize=3\nstride=2\nactivation=relu6")                                              \
            CONV("filters=24\nsize=3\nactivation=relu") "[shortcut]\nfrom=-2\n"
#define HEAD "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n[yolo]\nmask=0\nanchors=8,8\nnum=1\nclasses=2\n"

static const char CLASSIFIER[] = BODY "[avgpool]\n[connected]\noutput=5\nactivation=linear\n[softmax]\n";
// The first head's input must outlast the nodes after it, in every part.
static const char DETECTOR[] = BODY HEAD "[route]\nlayers=-3\n[upsample]\n[route]\nlayers=-1,0\n" HEAD;

// The parts end between a deep 1x1 layer and a depthwise one, which a whole batch might compute together.
static const char DEEP[] = "[net]\nwidth=12\nheight=12\nchannels=3\n" CONV("filters=320\nsize=1")
    CONV("filters=64\nsize=1") "[convolutional]\nfilters=64\ngroups=64\nsize=12\n[connected]\noutput=5\nactivation="
                               "linear\n[softmax]\n";

// The heads of several passes, each with other images. The caller frees them.
static float *outputs_of(const char *cfg, bool in_parts, int planned_threads, int threads, size_t *count) {
    Network *network = network_parse("net.cfg", cfg);
    Engine engine;
    Runner runner;
    assert_ok(network);
    team_resize(planned_threads);
    assert_ok(engine_open(&engine, "cpu", PRECISION_FP32, 0) && engine_use_network(&engine, network) &&
              engine_zero(&engine, STATE_PARAMETERS) &&
              network_initialise(network, 1, engine_array(&engine, STATE_PARAMETERS)));
    assert_ok(runner_plan(&runner, &engine, (PlanRequest){.batch = IMAGES, .in_parts = in_parts}) &&
              runner_prepare(&runner));
    const Plan *plan = &runner.plan;
    const Node *tail = plan_tail(plan);
    if (planned_threads <= 2) // For more workers, many weights may make the whole team faster.
        assert_int_equal(plan->parts.nodes, !in_parts ? 0 : tail ? tail - plan->nodes : plan->node_count);
    team_resize(threads);
    *count = PASSES * plan_output_floats(plan);
    float *outputs = allocate(*count, sizeof *outputs), *to = outputs;
    assert_non_null(outputs);
    Random random = {.key = 1};
    for (int pass = 0; pass < PASSES; pass++) {
        Batch batch;
        assert_ok(runner_borrow_batch(&runner, &batch));
        for (int i = 0; i < IMAGES * plan->height * plan->width * plan->channels; i++)
            batch.floats[i] = (float)random_below(&random, 256) / 255;
        assert_int_equal(runner_pass(&runner, (Pass){0}), OUTCOME_DONE);
        for (const Node *node = plan->nodes; node < plan->nodes + plan->node_count; node++)
            if (OP_TRAITS[node->operation.op].head) {
                assert_ok(engine.backend->read_tensor(engine.device, head_tensor(node), to));
                to += IMAGES * image_floats(head_tensor(node));
            }
    }
    runner_free(&runner);
    engine_close(&engine);
    network_free(network);
    return outputs;
}

static void parts_give_the_bits_of_a_whole_batch(void **state) {
    size_t count;
    if (isa_current() == ISA_PORTABLE)
        skip();
    float *whole = outputs_of(*state, false, 1, 1, &count);
    assert_memory_not_equal(whole, whole + count / PASSES, count / PASSES * sizeof *whole);
    // As planned, and then as run: a team may grow or shrink in between.
    const int teams[][2] = {{1, 1}, {2, 2}, {3, 3}, {6, 6}, {2, 5}, {3, 2}};
    for (int i = 0; i < COUNT_OF(teams); i++) {
        float *outputs = outputs_of(*state, true, teams[i][0], teams[i][1], &count);
        assert_memory_equal(outputs, whole, count * sizeof *whole);
        free(outputs);
    }
    free(whole);
}

static int part_nodes(const char *cfg, int images, int threads) {
    Network *network = network_parse("net.cfg", cfg);
    Plan plan;
    assert_ok(network);
    team_resize(threads);
    assert_ok(plan_make(&plan, network, (PlanRequest){.batch = images, .in_parts = true},
                        (TensorRules){ELEMENT_F32, 1, true, true}));
    int nodes = plan.parts.nodes;
    plan_free(&plan);
    network_free(network);
    return nodes;
}

static void the_team_stays_together_where_workers_would_be_idle_or_slow_to_stop(void **state) {
    (void)state;
    assert_int_equal(part_nodes(DETECTOR, 1, 2), 0);
    assert_int_equal(part_nodes(DETECTOR, 4, 16), 0);
    assert_int_not_equal(part_nodes(DETECTOR, 16, 16), 0);
    const char *heavy =
        "[net]\nwidth=256\nheight=256\nchannels=3\n" CONV("filters=256\nsize=1") CONV("filters=256\nsize=3") HEAD;
    assert_int_equal(part_nodes(heavy, 2, 2), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(parts_give_the_bits_of_a_whole_batch, (void *)CLASSIFIER),
        cmocka_unit_test_prestate(parts_give_the_bits_of_a_whole_batch, (void *)DETECTOR),
        cmocka_unit_test_prestate(parts_give_the_bits_of_a_whole_batch, (void *)DEEP),
        cmocka_unit_test(the_team_stays_together_where_workers_would_be_idle_or_slow_to_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
