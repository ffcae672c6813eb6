#include "support/near.h"

#include "backends/math/random.h"
#include "eval/detections.h"

#include <stdlib.h>
#include <string.h>

static void yolo_is_decoded(void **state) {
    (void)state;
    Head head = {.classes = 2, .anchor_count = 2, .mask_count = 1, .anchors = {{1, 1}, {16, 8}}, .mask = {1}};
    head.scale_x_y = 2;
    const float ln3 = logf(3);
    // Three cells of 7 channels and one of padding. The first is too faint, and the last overflows.
    const float values[] = {0, 0, 0, 0, -2, 9, 9, 9, ln3, 0, logf(2), 0, ln3, 0, -ln3, 9, 0, 0, 200, 0, 9, 9, 9, 9};
    HeadInput input = {&head, values, 1, 3, 8, 32, 64};
    Detections found = {0};
    assert_true(detections_add_head(&found, &input, 0.25f));
    assert_int_equal(found.count, 1);
    assert_int_equal(found.items[0].label, 0);
    assert_near(found.items[0].confidence, 0.75 * 0.5, 1e-6);
    assert_near(found.items[0].box.x, (1 + 2 * 0.75 - 0.5) / 3, 1e-6);
    assert_near(found.items[0].box.y, 0.5, 1e-6);
    assert_near(found.items[0].box.w, 0.5, 1e-6);
    assert_near(found.items[0].box.h, 0.25, 1e-6);

    assert_true(detections_add_head(&found, &input, 0.1874f));
    assert_int_equal(found.count, 3);
    assert_near(found.items[2].confidence, 0.75 * 0.25, 1e-6);
    assert_true(detections_add_head(&found, &input, 0));
    assert_int_equal(found.count, 7);
    free(found.items);
}

static void region_and_new_coords_are_decoded(void **state) {
    (void)state;
    Head head = {.kind = HEAD_REGION,
                 .traits.sizes_in_cells = true,
                 .softmax = true,
                 .classes = 2,
                 .anchor_count = 1,
                 .mask_count = 1};
    head.anchors[0][0] = head.anchors[0][1] = 0.5f;
    const float logits[] = {0, 0, 0, 0, 0, 100, 100 + logf(3)};
    Detections found = {0};
    assert_true(detections_add_head(&found, &(HeadInput){&head, logits, 1, 1, 7, 32, 32}, 0.25f));
    assert_int_equal(found.count, 1);
    assert_int_equal(found.items[0].label, 1);
    assert_near(found.items[0].confidence, 0.5 * 0.75, 1e-5);
    assert_near(found.items[0].box.w, 0.5, 1e-6);

    head = (Head){.new_coords = true, .scale_x_y = 2, .classes = 2, .anchor_count = 1, .mask_count = 1};
    head.anchors[0][0] = head.anchors[0][1] = 8;
    const float squashed[] = {0.75f, 0.5f, 0.25f, 1, 0.8f, 0.5f, 0.3f};
    assert_true(detections_add_head(&found, &(HeadInput){&head, squashed, 1, 1, 7, 32, 32}, 0.25f));
    assert_int_equal(found.count, 2);
    assert_near(found.items[1].confidence, 0.4, 1e-6);
    assert_near(found.items[1].box.x, 1, 1e-6);
    assert_near(found.items[1].box.w, 1.0 / 16, 1e-6);
    assert_near(found.items[1].box.h, 1, 1e-6);
    free(found.items);
}

// The pair's IoU is 0.5 and its separation 0.01 / 0.25, whose powers 0.6 and 1 are 0.145 and 0.04.
static void each_kind_of_suppression_has_its_own_overlap(void **state) {
    (void)state;
    const struct {
        NmsKind kind;
        float beta;
        size_t kept;
    } rows[] = {{NMS_DEFAULT, 0.6f, 2}, {NMS_GREEDY, 1, 3}, {NMS_DIOU, 0.6f, 3}, {NMS_DIOU, 1, 2}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        Detection items[] = {{{0.4f, 0.5f, 0.3f, 0.3f}, 0, 0.6f},
                             {{0.5f, 0.5f, 0.3f, 0.3f}, 0, 0.8f},
                             {{0.5f, 0.5f, 0.3f, 0.3f}, 1, 0.9f}};
        Detections found = {items, 3, 3, 0};
        assert_true(
            detections_suppress(&found, &(Head){.nms_kind = rows[i].kind, .beta_nms = rows[i].beta}, NMS_THRESHOLD));
        assert_int_equal(found.count, rows[i].kept);
        assert_near(items[0].confidence, 0.9, 1e-6);
        assert_near(items[1].confidence, 0.8, 1e-6);
    }
}

// The second has an IoU of 0.82 with the first. The third has 0.5, so it is removed without a vote.
static void close_boxes_vote_by_their_confidence(void **state) {
    (void)state;
    Detection items[] = {{{0.5f, 0.5f, 0.3f, 0.3f}, 0, 0.8f},
                         {{0.53f, 0.5f, 0.3f, 0.3f}, 0, 0.4f},
                         {{0.4f, 0.5f, 0.3f, 0.3f}, 0, 0.6f},
                         {{0.5f, 0.52f, 0.3f, 0.3f}, 0, 0.004f}};
    Detections found = {items, 4, 4, 0};
    assert_true(detections_suppress(&found, &(Head){.nms_kind = NMS_VOTING}, NMS_THRESHOLD));
    assert_int_equal(found.count, 1);
    assert_near(items[0].confidence, 0.8, 1e-6);
    assert_near(items[0].box.x, 0.51, 1e-6);
    assert_near(items[0].box.y, 0.5, 1e-6);
}

enum { MANY = 3000 };

static void the_grid_agrees_with_comparing_all_pairs(void **state) {
    (void)state;
    static Detection shuffled[MANY], expected[MANY];
    Random random = random_stream(3, RANDOM_SYNTHETIC, 0);
    size_t kept = 0;
    for (int i = 0; i < MANY; i++) {
        Detection next = {.label = (int)random_below(&random, 2), .confidence = 1 - (float)i / MANY};
        next.box.x = random_uniform(&random, -0.1f, 1.1f);
        next.box.y = random_uniform(&random, -0.1f, 1.1f);
        next.box.w = expf(random_uniform(&random, -3, 0));
        next.box.h = expf(random_uniform(&random, -3, 0));
        shuffled[i * 7 % MANY] = next;
        bool suppressed = false;
        for (size_t j = 0; j < kept; j++)
            suppressed |= expected[j].label == next.label && box_iou(expected[j].box, next.box) > 0.45f;
        if (!suppressed)
            expected[kept++] = next;
    }
    Detections found = {shuffled, MANY, MANY, 0};
    assert_true(detections_suppress(&found, &(Head){0}, NMS_THRESHOLD));
    assert_in_range(kept, MANY / 10, MANY * 9 / 10);
    assert_int_equal(found.count, kept);
    assert_memory_equal(shuffled, expected, kept * sizeof *expected);
}

static void ties_do_not_depend_on_the_order_of_arrival(void **state) {
    (void)state;
    Detection a = {{0.5f, 0.5f, 0.3f, 0.3f}, 0, 0.5f}, b = {{0.51f, 0.5f, 0.3f, 0.3f}, 0, 0.5f};
    Detections first = {(Detection[]){a, b}, 2, 2, 0}, second = {(Detection[]){b, a}, 2, 2, 0}, none = {0};
    assert_true(detections_suppress(&first, &(Head){0}, NMS_THRESHOLD) &&
                detections_suppress(&second, &(Head){0}, NMS_THRESHOLD));
    assert_int_equal(first.count + second.count, 2);
    assert_memory_equal(first.items, second.items, sizeof a);
    assert_true(detections_suppress(&none, &(Head){0}, NMS_THRESHOLD));
}

static void a_limited_list_keeps_the_most_confident(void **state) {
    (void)state;
    enum { CELLS = 500, VALUES = 7, MOST = 20 };
    static float values[CELLS * VALUES];
    Random random = random_stream(4, RANDOM_SYNTHETIC, 0);
    for (int i = 0; i < CELLS * VALUES; i++)
        values[i] = random_uniform(&random, -2, 2);
    Head head = {.classes = 2, .anchor_count = 1, .mask_count = 1, .anchors = {{8, 8}}, .scale_x_y = 1};
    Detections lists[] = {{0}, {.most = MOST}};
    for (int i = 0; i < 2; i++) {
        assert_true(detections_add_head(&lists[i], &(HeadInput){&head, values, 1, CELLS, VALUES, 32, 32}, 0.005f));
        assert_true(detections_suppress(&lists[i], &head, 1));
    }
    assert_true(lists[0].count == (size_t)2 * CELLS && lists[1].count == MOST);
    assert_memory_equal(lists[0].items, lists[1].items, MOST * sizeof(Detection));
    free(lists[0].items);
    free(lists[1].items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yolo_is_decoded),
        cmocka_unit_test(a_limited_list_keeps_the_most_confident),
        cmocka_unit_test(region_and_new_coords_are_decoded),
        cmocka_unit_test(each_kind_of_suppression_has_its_own_overlap),
        cmocka_unit_test(close_boxes_vote_by_their_confidence),
        cmocka_unit_test(the_grid_agrees_with_comparing_all_pairs),
        cmocka_unit_test(ties_do_not_depend_on_the_order_of_arrival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
