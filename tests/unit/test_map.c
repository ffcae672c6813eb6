#include "support/near.h"

#include "eval/map.h"

#include <stdlib.h>

static Box square_at(float x) {
    return (Box){x, 0.5f, 0.1f, 0.1f};
}

static void add(Matches *matches, Detection *items, size_t count, const Truth *truths, int truth_count,
                const MapOptions *options) {
    assert_true(matches_add_image(matches, &(Detections){items, count, count}, truths, truth_count, options));
}

// Class 0 has four truths, and its detections rank: right, a repeat, astray, right, right.
// Class 1 has a detection and no truth, and class 2 one truth that is found.
static Matches worked_example(const MapOptions *options) {
    Matches first = {0}, second = {0};
    add(&first,
        (Detection[]){{square_at(0.2f), 0, 0.9f},
                      {square_at(0.21f), 0, 0.8f},
                      {square_at(0.6f), 1, 0.7f},
                      {square_at(0.6f), 0, 0.2f}},
        4, (Truth[]){{0, 0, square_at(0.2f)}, {0, 0, square_at(0.6f)}}, 2, options);
    add(&second, (Detection[]){{square_at(0.9f), 0, 0.7f}, {square_at(0.2f), 0, 0.6f}, {square_at(0.9f), 2, 0.5f}}, 3,
        (Truth[]){{0, 0, square_at(0.2f)}, {2, 0, square_at(0.9f)}}, 2, options);
    add(&second, NULL, 0, (Truth[]){{0, 0, square_at(0.5f)}}, 1, options);
    assert_true(matches_append(&second, first.items, first.count));
    free(first.items);
    return second;
}

static void the_area_and_the_counts_are_as_worked_by_hand(void **state) {
    (void)state;
    MapOptions options = {0.5f, PREDICTION_THRESHOLD, 0};
    Matches matches = worked_example(&options);
    TrainerClassScore classes[4], all = measure_map(&matches, &options, 4, classes);
    const double ap = (1 + 0.6 + 0.6) / 4;
    assert_near(classes[0].ap, ap, 1e-12);
    assert_near(classes[0].ap50_95, ap, 1e-12);
    assert_int_equal(classes[0].truths, 4);
    assert_int_equal(classes[0].detections, 5);
    assert_int_equal(classes[0].true_positives, 2);
    assert_int_equal(classes[0].false_positives, 2);
    assert_near(classes[0].mean_iou, 0.5, 1e-6);
    assert_near(classes[1].ap + classes[1].recall + classes[3].ap + classes[3].precision, 0, 0);
    assert_near(classes[2].ap, 1, 0);
    assert_near(all.ap50, (ap + 1) / 4, 1e-12);
    assert_near(all.precision, 3.0 / 6, 1e-12);
    assert_near(all.recall, 3.0 / 5, 1e-12);

    // Recalls 0 to 0.2 have a precision of 1, 0.3 to 0.7 have 0.6, and the rest are never reached.
    options.points = 11;
    measure_map(&matches, &options, 4, classes);
    assert_near(classes[0].ap, (3 + 5 * 0.6) / 11, 1e-12);
    assert_near(classes[2].ap, 1, 1e-12);
    free(matches.items);
}

static TrainerClassScore measure_one_image(Detection *items, size_t count, const Truth *truths, int truth_count,
                                           float iou_threshold) {
    MapOptions options = {iou_threshold, 0.25f, 0};
    Matches matches = {0};
    add(&matches, items, count, truths, truth_count, &options);
    TrainerClassScore result;
    measure_map(&matches, &options, 1, &result);
    free(matches.items);
    return result;
}

// The more confident box has an IoU of 2/3, so from 0.7 up the truth is left to the exact one, in second place.
static void each_threshold_has_its_own_claims(void **state) {
    (void)state;
    Detection items[] = {{square_at(0.52f), 0, 0.9f}, {square_at(0.5f), 0, 0.8f}};
    TrainerClassScore result = measure_one_image(items, 2, &(Truth){0, 0, square_at(0.5f)}, 1, 0.75f);
    assert_near(result.ap, 0.5, 1e-12);
    assert_near(result.ap50, 1, 1e-12);
    assert_near(result.ap50_95, (4 + 6 * 0.5) / 10, 1e-12);
}

static void a_late_claim_has_no_second_choice(void **state) {
    (void)state;
    Detection items[] = {{square_at(0.5f), 0, 0.9f}, {square_at(0.505f), 0, 0.8f}};
    const Truth truths[] = {{0, 0, square_at(0.5f)}, {0, 0, square_at(0.52f)}};
    assert_near(measure_one_image(items, 2, truths, 2, 0.5f).ap, 0.5, 1e-12);
}

static void equal_confidences_make_one_point(void **state) {
    (void)state;
    Detection items[] = {{square_at(0.5f), 0, 0.9f}, {square_at(0.1f), 0, 0.9f}};
    assert_near(measure_one_image(items, 2, &(Truth){0, 0, square_at(0.5f)}, 1, 0.5f).ap, 0.5, 1e-12);
    assert_near(measure_one_image(NULL, 0, NULL, 0, 0.5f).ap, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_area_and_the_counts_are_as_worked_by_hand),
        cmocka_unit_test(each_threshold_has_its_own_claims),
        cmocka_unit_test(a_late_claim_has_no_second_choice),
        cmocka_unit_test(equal_confidences_make_one_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
