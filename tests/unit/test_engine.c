// The registry of devices, and what the engine asks of one.
#include "runtime/devices.h"

#include "support/scratch.h"

static void only_registered_devices_have_names(void **state) {
    (void)state;
    const char *const right[] = {"auto", "cpu", "cuda", "cuda:0", "cuda:12"};
    const char *const wrong[] = {"", "cp", "cpu:0", "cudas", "cuda:", "cuda:-1", "cuda:x", "auto:0", ":0"};
    for (int i = 0; i < COUNT_OF(right); i++)
        assert_true(is_device_name(right[i]));
    for (int i = 0; i < COUNT_OF(wrong); i++)
        assert_false(is_device_name(wrong[i]));
}

static void the_cpu_has_both_kernels_of_every_op(void **state) {
    (void)state;
    Engine engine;
    assert_ok(engine_open(&engine, "cpu", PRECISION_AUTO, 0));
    for (Op op = 0; op < OP_COUNT; op++)
        assert_true(engine.backend->nodes->supports(op));
    assert_false(engine.backend->nodes->supports(OP_COUNT));
    engine_close(&engine);
}

static bool all_but_avgpool(Op op) {
    return op != OP_AVGPOOL;
}

static void a_layer_without_a_kernel_is_refused_by_name_and_line(void **state) {
    (void)state;
    write_text("net.cfg", "[net]\nwidth=4\nheight=4\nchannels=3\n[maxpool]\n[avg]\n[softmax]\n");
    Network *network = network_read("net.cfg", NULL);
    Engine engine;
    assert_ok(network);
    assert_ok(engine_open(&engine, "cpu", PRECISION_AUTO, 0));
    assert_ok(engine_use_network(&engine, network));
    Backend lacking = *engine.backend;
    lacking.nodes = &(NodeCalls){.supports = all_but_avgpool};
    engine.backend = &lacking;
    assert_fails(engine_use_network(&engine, network), "net.cfg:6: cpu has no kernel for [avgpool]");
    engine_close(&engine);
    network_free(network);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_registered_devices_have_names),
        cmocka_unit_test(the_cpu_has_both_kernels_of_every_op),
        scratch_test(a_layer_without_a_kernel_is_refused_by_name_and_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
