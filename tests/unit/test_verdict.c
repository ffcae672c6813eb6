#include "report/verdict.h"

#include "support/scratch.h"

typedef struct {
    Profile profile;
    Conditions conditions;
} Case;

// The cases that `make bench-verdicts` stages, recorded on two cores.
#define RECORDED(load, compute, save, other, read, decode, augment, ...)                                               \
    {                                                                                                                  \
        {{[ACTIVITY_LOAD] = (load),                                                                                    \
          [ACTIVITY_COMPUTE] = (compute),                                                                              \
          [ACTIVITY_SAVE] = (save),                                                                                    \
          [ACTIVITY_OTHER] = (other)},                                                                                 \
         {read, decode, augment},                                                                                      \
         __VA_ARGS__},                                                                                                 \
        {                                                                                                              \
            .threads = 2, .allocation = 2                                                                              \
        }                                                                                                              \
    }
static const Case LARGE_JPEGS = RECORDED(6.348, 0.099, 0.063, 0.004, 0.288, 11.995, 0.020, 10.633, 1.876, 0.990, 0.959);
static const Case SLOW_READS = RECORDED(4.376, 0.318, 0.092, 0.009, 8.494, 0.159, 0.017, 0.638, 0.610, 0.738, 0.702);
static const Case BUSY_RIVAL = RECORDED(0.157, 8.617, 0.097, 0.126, 0, 0, 0.040, 8.258, 7.200, 1.308, 0.836);
static const Case VGG8 = RECORDED(0.064, 17.067, 0.232, 0.011, 0, 0, 0.072, 31.067, 2.360, 2.890, 2.747);
static const Case BATCH_OF_ONE = RECORDED(0.665, 9.340, 0.076, 0.390, 0.087, 0.096, 0.387, 18.133, 1.365, 1.641, 0.874);

static char sentence[1024];

static const char *verdict(Case given) {
    return judge(&given.profile, given.conditions, sentence, sizeof sentence);
}

// Made up: ten seconds of steps beside a GPU.
static Case on_gpu(double decoding, double uploading, double computing) {
    Profile profile = {
        .wall = {[ACTIVITY_LOAD] = decoding, [ACTIVITY_COMPUTE] = 10 - decoding},
        .busy = {[ACTIVITY_DECODE] = 4 * decoding, [ACTIVITY_UPLOAD] = uploading, [ACTIVITY_COMPUTE] = computing},
        .cpu = 4 * decoding + 1};
    return (Case){profile, {.threads = 4, .allocation = 4, .asynchronous = true}};
}

static void each_staged_case_gets_its_verdict(void **state) {
    (void)state;
    assert_string_equal(verdict(LARGE_JPEGS), "decoding");
    assert_contains(sentence, "96% of a step. Shrink the images");
    assert_string_equal(verdict(SLOW_READS), "storage");
    assert_contains(sentence, "local disk");
    assert_string_equal(verdict(BUSY_RIVAL), "contention");
    assert_contains(sentence, "Other jobs");
    assert_string_equal(verdict(VGG8), "compute");
    assert_string_equal(verdict(BATCH_OF_ONE), "underused");
}

static void the_advice_fits_the_conditions(void **state) {
    (void)state;
    Case filling = SLOW_READS, oversubscribed = BUSY_RIVAL, validating = VGG8, exchanging = VGG8;
    filling.conditions.cache_filling = true;
    assert_string_equal(verdict(filling), "storage");
    assert_contains(sentence, "first epoch");
    oversubscribed.conditions.allocation = 1;
    assert_string_equal(verdict(oversubscribed), "contention");
    assert_contains(sentence, "more threads than cores");
    validating.profile.wall[ACTIVITY_VALIDATE] = exchanging.profile.wall[ACTIVITY_EXCHANGE] =
        VGG8.profile.wall[ACTIVITY_COMPUTE];
    assert_string_equal(verdict(validating), "compute");
    assert_contains(sentence, "--validate-every");
    assert_string_equal(verdict(exchanging), "exchange");
}

static void a_gpu_is_judged_by_what_it_waits_for(void **state) {
    (void)state;
    assert_string_equal(verdict(on_gpu(8, 3, 9.8)), "compute");
    assert_string_equal(verdict(on_gpu(9.5, 1, 7)), "decoding");
    assert_string_equal(verdict(on_gpu(0.5, 9, 5)), "upload");
    assert_string_equal(verdict(on_gpu(0.5, 0.1, 4)), "underused");
}

static void loading_that_a_gpu_hides_is_not_in_the_split(void **state) {
    (void)state;
    const Case fed = on_gpu(8, 3, 9), idle = on_gpu(1, 2, 4);
    double parts[SPLIT_COUNT];
    split_time(&fed.profile, true, parts);
    describe_split(parts, sentence, sizeof sentence);
    assert_string_equal(sentence, "decoding 10%, computing 90%");
    split_time(&idle.profile, true, parts);
    describe_split(parts, sentence, sizeof sentence);
    assert_string_equal(sentence, "decoding 10%, uploading 20%, computing 40%, other 30%");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_staged_case_gets_its_verdict),
        cmocka_unit_test(the_advice_fits_the_conditions),
        cmocka_unit_test(a_gpu_is_judged_by_what_it_waits_for),
        cmocka_unit_test(loading_that_a_gpu_hides_is_not_in_the_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
