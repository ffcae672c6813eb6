#include "support/scratch.h"

#include "backends/math/random.h"
#include "eval/map.h"
#include "eval/match_pool.h"

#include <stdlib.h>

static Box square_at(float x) {
    return (Box){x, 0.5f, 0.1f, 0.1f};
}

static void add(Matches *matches, Detection *items, size_t count, const Truth *truths, int truth_count,
                const MapOptions *options) {
    assert_true(matches_add_image(matches, &(Detections){items, count, count, 0},
                                  (ImageTruths){0, truths, truth_count, 0}, options));
}

// Class 0 has four truths, and its detections rank: right, a repeat, astray, right, right.
// Class 1 has a detection and no truth, and class 2 one truth that is found.
static Matches worked_example(const MapOptions *options) {
    Matches all = {0};
    add(&all,
        (Detection[]){{square_at(0.2f), 0, 0.9f},
                      {square_at(0.21f), 0, 0.8f},
                      {square_at(0.6f), 1, 0.7f},
                      {square_at(0.6f), 0, 0.2f}},
        4, (Truth[]){{0, 0, square_at(0.2f)}, {0, 0, square_at(0.6f)}}, 2, options);
    add(&all, (Detection[]){{square_at(0.9f), 0, 0.7f}, {square_at(0.2f), 0, 0.6f}, {square_at(0.9f), 2, 0.5f}}, 3,
        (Truth[]){{0, 0, square_at(0.2f)}, {2, 0, square_at(0.9f)}}, 2, options);
    add(&all, NULL, 0, (Truth[]){{0, 0, square_at(0.5f)}}, 1, options);
    return all;
}

static void a_class_threshold_leans_towards_the_right_count(void **state) {
    (void)state;
    MapOptions options = {0.5f, PREDICTION_THRESHOLD, 0, .nms = NMS_THRESHOLD};
    Matches matches = {0};
    const Truth truth = {0, 1, square_at(0.2f)};
    // Ten of 20 objects are found first. Four wrong boxes and two right ones follow, and leave the F1 as it was.
    for (int i = 0; i < 20; i++) {
        bool is_right = i < 10 || i >= 14;
        add(&matches, &(Detection){square_at(is_right ? 0.2f : 0.7f), 0, 0.9f - 0.01f * (float)i}, i < 16, &truth, 1,
            &options);
    }
    double pooled;
    float own;
    assert_near(best_f1(&matches, 1, &pooled, &own), 2 / 3.0, 1e-12);
    assert_near(pooled, 0.805, 1e-6);
    assert_true(own < 0.75f);
    free(matches.items);
}

static void the_area_and_the_counts_are_as_worked_by_hand(void **state) {
    (void)state;
    MapOptions options = {0.5f, PREDICTION_THRESHOLD, 0, NMS_THRESHOLD, .as_darknet = true};
    Matches matches = worked_example(&options);
    float curves[4 * TRAINER_CURVE_POINTS] = {0};
    TrainerClassScore classes[4], all = measure_map(&matches, &options, 4, classes, curves);
    assert_true(curves[12] == 1 && curves[13] == 0.6f && curves[37] == 0.6f && curves[38] == 0);
    // All seven detections find four of the five truths.
    double threshold;
    assert_near(best_f1(&matches, 4, &threshold, (float[4]){0}), 2 * 4 / 12.0, 1e-12);
    assert_true(threshold > EVALUATION_THRESHOLD && threshold < 0.2);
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
    measure_map(&matches, &options, 4, classes, NULL);
    assert_near(classes[0].ap, (3 + 5 * 0.6) / 11, 1e-12);
    assert_near(classes[2].ap, 1, 1e-12);
    free(matches.items);
}

static TrainerClassScore measure_one_image(Detection *items, size_t count, const Truth *truths, int truth_count,
                                           float iou_threshold) {
    MapOptions options = {iou_threshold, 0.25f, 0, NMS_THRESHOLD, .as_darknet = true};
    Matches matches = {0};
    add(&matches, items, count, truths, truth_count, &options);
    TrainerClassScore result;
    measure_map(&matches, &options, 1, &result, NULL);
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

enum { TRUTHS = 200, FALSE_DETECTIONS = 300000 };

static TrainerClassScore pooled_score(const Split *split, const Matches *matches, const MapOptions *options,
                                      int parts) {
    MatchPool whole, part;
    assert_true(pool_open(&whole, split, 1, options));
    for (size_t size = matches->count / (size_t)parts, i = (size_t)parts; i-- > 0;) {
        assert_true(pool_open(&part, split, 1, options));
        pool_add(&part, matches->items + i * size, size);
        pool_finish(&part);
        pool_add(&whole, part.matches.items, part.matches.count);
        pool_free(&part);
    }
    pool_finish(&whole);
    assert_in_range(whole.matches.count, 2 * TRUTHS, 25 * TRUTHS);
    TrainerClassScore result;
    measure_map(&whole.matches, options, 1, &result, NULL);
    pool_free(&whole);
    return result;
}

// Most right detections are confident, but some lie deep among the false ones.
static void a_pool_is_small_and_gives_the_same_score_in_any_order(void **state) {
    (void)state;
    static Match records[2 * TRUTHS + FALSE_DETECTIONS];
    static Truth truths[TRUTHS];
    Random random = random_stream(5, RANDOM_SYNTHETIC, 0);
    for (int i = TRUTHS; i < COUNT_OF(records); i++) {
        bool right = i < 2 * TRUTHS;
        float share = powf(random_uniform(&random, 0, 1), right ? 1 : 4000) + random_uniform(&random, 0, 0.04f);
        records[i] = (Match){0, 0.005f + 0.95f * share, .right = right ? 0x7FF : 0, .kind = MATCH_DETECTION};
    }
    Index index = {.size = 1, .entries = &(Entry){.objects = TRUTHS}, .truths = truths};
    Split split = {&index, .size = 1, .members = (int[]){0}};
    MapOptions options = {0.5, 0.0213, 0, NMS_THRESHOLD, .as_darknet = true};
    Matches matches = {records, COUNT_OF(records), COUNT_OF(records)};
    TrainerClassScore one = pooled_score(&split, &matches, &options, 1), exact;
    TrainerClassScore four = pooled_score(&split, &matches, &options, 4);
    measure_map(&matches, &options, 1, &exact, NULL);
    assert_true(exact.ap > 0.3 && one.ap == four.ap);
    assert_near(one.ap, exact.ap, 1e-4);
    assert_true(one.detections == exact.detections && one.false_positives == exact.false_positives);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_area_and_the_counts_are_as_worked_by_hand),
        cmocka_unit_test(a_class_threshold_leans_towards_the_right_count),
        cmocka_unit_test(each_threshold_has_its_own_claims),
        cmocka_unit_test(a_late_claim_has_no_second_choice),
        cmocka_unit_test(a_pool_is_small_and_gives_the_same_score_in_any_order),
        cmocka_unit_test(equal_confidences_make_one_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
