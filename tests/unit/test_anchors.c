#include "backends/math/random.h"
#include "base/team.h"
#include "eval/anchors.h"

#include "support/near.h"

static void clusters_are_found_and_sorted_by_area(void **state) {
    (void)state;
    const BoxSize boxes[] = {{90, 100}, {110, 100}, {10, 9}, {10, 11}, {20, 60}, {20, 60}};
    const BoxSize expected[] = {{10, 10}, {20, 60}, {100, 100}};
    Anchors anchors;
    assert_true(find_anchors(boxes, 6, 3, 1, &anchors));
    assert_memory_equal(anchors.sizes, expected, sizeof expected);
    assert_near(anchors.mean_iou, (0.9 + 1 / 1.1 + 1) / 3, 1e-6);
}

static void the_seed_alone_decides(void **state) {
    (void)state;
    BoxSize boxes[500];
    Random random = random_stream(1, RANDOM_SYNTHETIC, 0);
    for (int i = 0; i < 500; i++) {
        boxes[i].w = random_uniform(&random, 4, 200);
        boxes[i].h = random_uniform(&random, 4, 200);
    }
    Anchors alone, together, fewer;
    team_resize(1);
    assert_true(find_anchors(boxes, 500, 9, 7, &alone));
    team_resize(3);
    assert_true(find_anchors(boxes, 500, 9, 7, &together) && find_anchors(boxes, 500, 3, 7, &fewer));
    assert_memory_equal(&alone, &together, sizeof alone);
    assert_true(alone.mean_iou > fewer.mean_iou);
}

static void identical_boxes_are_enough_but_too_few_are_not(void **state) {
    (void)state;
    const BoxSize boxes[] = {{5, 7}, {5, 7}, {5, 7}};
    Anchors anchors;
    assert_true(find_anchors(boxes, 3, 3, 1, &anchors));
    assert_memory_equal(anchors.sizes, boxes, sizeof boxes);
    assert_false(find_anchors(boxes, 3, 4, 1, &anchors));
    assert_false(find_anchors(boxes, 3, 0, 1, &anchors));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clusters_are_found_and_sorted_by_area),
        cmocka_unit_test(the_seed_alone_decides),
        cmocka_unit_test(identical_boxes_are_enough_but_too_few_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
