// Properties of the readers, on files that a seeded generator writes.
#include "support/images.h"
#include "support/label_text.h"

#include "backends/math/random.h"
#include "base/text.h"
#include "dataset/data.h"
#include "dataset/names.h"
#include "run/checkpoint.h"
#include "runtime/devices.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CASES = 300, TEXT_BYTES = 1 << 14 };

static int below(Random *random, int bound) {
    return (int)random_below(random, (uint64_t)bound);
}

#define ONE_OF(random, ...) one_of(random, (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))
static const char *one_of(Random *random, const char *const *choices, int count) {
    return choices[below(random, count)];
}

static Random case_stream(int purpose, int index) {
    return random_stream((uint64_t)purpose, RANDOM_SYNTHETIC, (uint64_t)index);
}

static void make_cfg(Random *random, char *text) {
    snprintf(text, TEXT_BYTES, "[net]\nwidth=%d\nheight=%d\nchannels=3\nbatch=%d\nlearning_rate=0.%03d\n",
             4 + below(random, 9), 4 + below(random, 9), 1 + below(random, 8), 1 + below(random, 999));
    for (int i = below(random, 5); i >= 0; i--) {
        append_text(text, TEXT_BYTES,
                    "[convolutional]\nfilters=%d\nsize=%s\npad=1\nbatch_normalize=%d\nactivation=%s\n",
                    1 + below(random, 6), ONE_OF(random, "1", "3"), below(random, 2),
                    ONE_OF(random, "leaky", "mish", "linear"));
        append_text(text, TEXT_BYTES, "%s",
                    ONE_OF(random, "", "[maxpool]\nsize=2\nstride=2\n", "[batchnorm]\n[shortcut]\nfrom=-2\n",
                           "[dropout]\n[route]\nlayers=-1,-2\n"));
    }
    append_text(text, TEXT_BYTES, "[connected]\noutput=%d\n[softmax]\n", 2 + below(random, 3));
}

// The same text as some other editor or typist would have left it.
static void dress(Random *random, const char *clean, bool cfg, char *text) {
    const char *ending = ONE_OF(random, "\n", "\r\n", "\r");
    snprintf(text, TEXT_BYTES, "%s", ONE_OF(random, "", "\xEF\xBB\xBF"));
    for (const char *at = clean; *at; at++) {
        const char *gap = ONE_OF(random, "", " ", "\t", "  ");
        if (*at == '\n')
            append_text(text, TEXT_BYTES, "%s%s%s%s%s", gap, ONE_OF(random, "", "", " # why = 3"), ending,
                        below(random, 4) ? "" : ending, gap);
        else if (*at == '=' || *at == ',' || *at == ' ')
            append_text(text, TEXT_BYTES, "%s%c%s", gap, *at, gap);
        else
            append_text(text, TEXT_BYTES, "%c", cfg && random_coin(random) ? toupper(*at) : *at);
    }
    if (random_coin(random))
        trim(text);
}

static void damage(Random *random, char *bytes, size_t size) {
    static const char likely[] = "0123456789-.,e[]=\n ";
    for (int i = below(random, 3); i >= 0; i--)
        bytes[random_below(random, size)] =
            (char)(random_coin(random) ? likely[below(random, sizeof likely - 1)] : below(random, 256));
}

static Network *read_cfg(const char *text, Hyperparameters *hyper) {
    write_text("a.cfg", text);
    Network *network = network_read("a.cfg", NULL);
    if (network && hyper_read(hyper, network))
        return network;
    network_free(network);
    return NULL;
}

static void describe_cfg(const char *text, char *description) {
    Hyperparameters hyper;
    Network *network = read_cfg(text, &hyper);
    assert_ok(network);
    hyper_describe(&hyper, description);
    for (int i = 0; i < network->layer_count; i++)
        append_text(description, TEXT_BYTES, " %llx", (unsigned long long)layer_fingerprint(&network->layers[i]));
    network_free(network);
}

static void a_cfg_means_the_same_however_it_is_dressed(void **state) {
    (void)state;
    static char clean[TEXT_BYTES], dressed[TEXT_BYTES], expected[TEXT_BYTES], found[TEXT_BYTES];
    for (int i = 0; i < CASES; i++) {
        Random random = case_stream(1, i);
        make_cfg(&random, clean);
        dress(&random, clean, true, dressed);
        describe_cfg(clean, expected);
        describe_cfg(dressed, found);
        assert_string_equal(found, expected);
    }
    assert_string_equal(warnings(), "");
}

static void a_damaged_cfg_is_refused_by_its_line_or_can_be_planned(void **state) {
    (void)state;
    static char text[TEXT_BYTES];
    int refused = 0;
    for (int i = 0; i < 3 * CASES; i++) {
        Random random = case_stream(2, i);
        make_cfg(&random, text);
        damage(&random, text, strlen(text));
        Hyperparameters hyper;
        Network *network = read_cfg(text, &hyper);
        Plan plan = {0};
        if (network)
            assert_ok(plan_make(&plan, network, (PlanRequest){.training = true, .batch = 1, .max_truths = 1},
                                (TensorRules){ELEMENT_F32, 1, true, true}));
        else if (strncmp(error_message(), "a.cfg:", 6) != 0 || !isdigit(error_message()[6]))
            fail_msg("case %d names no line: %s", i, error_message());
        refused += !network;
        plan_free(&plan);
        network_free(network);
    }
    assert_in_range(refused, CASES, 3 * CASES - 1);
}

static int make_labels(Random *random, char *text, Truth *truths) {
    int count = 1 + below(random, 8);
    text[0] = '\0';
    for (Truth *truth = truths; truth < truths + count; truth++) {
        float numbers[4]; // in sixty-fourths, which print exactly, and inside the image
        for (int i = 0; i < 4; i++)
            numbers[i] = (float)((i < 2 ? 16 : 1) + below(random, 32)) / 64;
        *truth = (Truth){below(random, 3), 1, {numbers[0], numbers[1], numbers[2], numbers[3]}};
        append_text(text, TEXT_BYTES, "%d%s", truth->label, ONE_OF(random, "", ".0"));
        for (int i = 0; i < 4; i++)
            append_text(text, TEXT_BYTES, random_coin(random) ? " %.6f" : " %e", (double)numbers[i]);
        append_text(text, TEXT_BYTES, "%s\n", ONE_OF(random, "", " 0.9"));
    }
    return count;
}

static void labels_come_back_exactly_and_never_leave_the_image(void **state) {
    (void)state;
    static char clean[TEXT_BYTES], text[TEXT_BYTES];
    for (int i = 0; i < 10 * CASES; i++) {
        Random random = case_stream(3, i);
        Truth truths[8];
        int count = make_labels(&random, clean, truths);
        dress(&random, clean, false, text);
        size_t size = strlen(text);
        LabelText labels = read_label_text(text, size);
        if (labels.count != count || labels.faults.count > 0)
            fail_msg("case %d gives %d of its %d boxes", i, labels.count, count);
        assert_memory_equal(labels.truths, truths, (size_t)count * sizeof *truths);
        label_text_free(&labels);

        damage(&random, text, size);
        labels = read_label_text(text, size);
        for (int j = 0; j < labels.count; j++) {
            Box box = labels.truths[j].box;
            assert_in_range(labels.truths[j].label, 0, 2);
            assert_true(box.w > 0 && box.h > 0 && fabsf(box.x - 0.5f) + box.w / 2 <= 0.500001f &&
                        fabsf(box.y - 0.5f) + box.h / 2 <= 0.500001f);
        }
        for (int j = 0; j < labels.faults.count; j++)
            assert_true(strncmp(strings_at(&labels.faults, j), "one", 3) == 0);
        label_text_free(&labels);
    }
}

// A random network with first weights, on the CPU.
static Network *open_network(Random *random, Engine *engine) {
    static char text[TEXT_BYTES];
    Hyperparameters hyper;
    make_cfg(random, text);
    Network *network = read_cfg(text, &hyper);
    assert_ok(network && engine_open(engine, "cpu", PRECISION_AUTO, 0));
    engine->network = network;
    assert_ok(engine_zero(engine, STATE_PARAMETERS) &&
              network_initialise(network, random_bits(random), engine_array(engine, STATE_PARAMETERS)));
    return network;
}

static void weights_load_only_if_cut_between_layers(void **state) {
    (void)state;
    for (int i = 0; i < CASES / 10; i++) {
        Random random = case_stream(4, i);
        Engine engine;
        Network *network = open_network(&random, &engine);
        StateArray array = engine_array(&engine, STATE_PARAMETERS);
        size_t ends[32], size = 0;
        int end_count = 0;
        for (int layers = 1; layers <= network->layer_count; layers++) {
            assert_ok(weights_write(network, "a.weights", layers, 7, array));
            free(read_file("a.weights", 1 << 20, &size));
            ends[end_count++] = size;
        }
        for (size_t cut = size + 4; cut > 0; cut -= cut > 64 && cut % 4 == 0 ? 4 : 1) {
            bool at_an_end = false;
            for (int j = 0; j < end_count; j++)
                at_an_end |= cut == ends[j];
            WeightsInfo info;
            assert_int_equal(truncate("a.weights", (off_t)cut), 0);
            if (weights_read(network, "a.weights", true, array, &info) != at_an_end)
                fail_msg("case %d, cut at %zu of %zu bytes: %s", i, cut, size, error_message());
            assert_int_equal(weights_read(network, "a.weights", false, array, &info), cut == size);
        }
        engine_close(&engine);
        network_free(network);
    }
}

static void no_damage_to_a_checkpoint_goes_unseen(void **state) {
    (void)state;
    for (int i = 0; i < CASES / 10; i++) {
        Random random = case_stream(5, i);
        Engine engine;
        Network *network = open_network(&random, &engine);
        RunState saved = {.seed = random_bits(&random), .step = i}, found;
        assert_ok(checkpoint_write("a.checkpoint", &engine, &saved));
        assert_int_equal(checkpoint_inspect("a.checkpoint", network, &found), CHECKPOINT_GOOD);
        assert_memory_equal(&found, &saved, sizeof saved);
        size_t size;
        uint8_t *bytes = read_file("a.checkpoint", 1 << 20, &size);
        assert_ok(bytes);
        for (int trial = 0; trial < 40; trial++) {
            size_t at = random_below(&random, size);
            uint8_t flip = (uint8_t)(1 + below(&random, 255));
            bytes[at] ^= flip;
            write_bytes("b.checkpoint", bytes, trial % 2 ? size : at);
            assert_int_equal(checkpoint_inspect("b.checkpoint", network, &found), CHECKPOINT_DAMAGED);
            bytes[at] ^= flip;
        }
        free(bytes);
        engine_close(&engine);
        network_free(network);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_cfg_means_the_same_however_it_is_dressed),
        scratch_test(a_damaged_cfg_is_refused_by_its_line_or_can_be_planned),
        scratch_test(labels_come_back_exactly_and_never_leave_the_image),
        scratch_test(weights_load_only_if_cut_between_layers),
        scratch_test(no_damage_to_a_checkpoint_goes_unseen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
