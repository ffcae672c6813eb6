#include "backends/math/detection_loss.h"
#include "backends/math/random.h"
#include "support/near.h"
#include "support/reference_heads.h"

enum { ROWS = 3, COLUMNS = 4, CLASSES = 3, ANCHORS = 4, MAX_TRUTHS = 12 };
enum { SLOT = SLOT_CLASSES + CLASSES, MOST = ROWS * COLUMNS * (ANCHORS * SLOT + 2) };

static Head plain_yolo(void) {
    return (Head){.classes = CLASSES,
                  .anchor_count = ANCHORS,
                  .mask_count = 3,
                  .anchors = {{8, 6}, {16, 12}, {14, 26}, {36, 25}},
                  .mask = {1, 2, 3},
                  .ignore_thresh = 0.5f,
                  .scale_x_y = 1,
                  .truth_thresh = 1,
                  .iou_thresh = 1,
                  .obj_normalizer = 1,
                  .iou_normalizer = 1,
                  .max_delta = INFINITY};
}

// A 64 x 48 network. Each cell of the delta has two channels of padding, which must stay as they were.
typedef struct {
    Head head;
    float values[MOST], delta[MOST];
    Truth truths[MAX_TRUTHS];
    int truth_count;
    uint64_t sample;
} Scene;

static float *delta_of(Scene *scene, int cell, int slot) {
    return scene->delta + cell * (scene->head.mask_count * SLOT + 2) + slot * SLOT;
}

static float train(Scene *scene) {
    int channels = scene->head.mask_count * SLOT;
    HeadImage image = {.input = {&scene->head, scene->values, ROWS, COLUMNS, channels, 48, 64},
                       .delta = scene->delta,
                       .delta_stride = channels + 2,
                       .truths = scene->truths,
                       .truth_count = scene->truth_count,
                       .sample = scene->sample};
    for (int i = 0; i < MOST; i++)
        scene->delta[i] = NAN;
    LossSums sums = {0, 0, 0};
    for (int cell = ROWS * COLUMNS - 1; cell >= 0; cell--) {
        for (int slot = 0; slot < scene->head.mask_count; slot++)
            sums = add_loss_sums(sums, detection_delta(&image, cell, slot));
        assert_true(isnan(*delta_of(scene, cell, scene->head.mask_count)));
    }
    return detection_loss(&scene->head, sums);
}

static void overlaps_worked_by_hand(void **state) {
    (void)state;
    Box a = {1, 1, 2, 2}, b = {2, 2, 2, 2}, apart = {5, 5, 2, 2}, point = {1, 1, 0, 0};
    assert_near(box_iou(a, b), 1.0 / 7, 1e-7);
    assert_near(box_giou(a, b), 1.0 / 7 - 2.0 / 9, 1e-7);
    assert_near(centre_separation(a, b), 2.0 / 18, 1e-7);
    assert_near(box_iou(a, apart), 0, 0);
    assert_near(box_giou(a, apart), -28.0 / 36, 1e-7);
    assert_near(box_iou(point, point) + box_giou(point, point) + centre_separation(point, point), 0, 0);
    assert_near(shape_iou(2, 4, 4, 2), 4.0 / 12, 1e-7);
}

// Inputs of 0 put every box in the middle of its cell, at its anchor's size, with every probability a half.
static void mse_worked_by_hand(void **state) {
    (void)state;
    Scene scene = {.head = plain_yolo(), .truths = {{2, 0, {0.3125f, 0.5f, 0.3125f, 0.25f}}}, .truth_count = 1};
    float loss = train(&scene);
    const double weight = 2 - 0.3125 * 0.25;
    const double expected[SLOT] = {-0.25 * weight, 0, log(1.25) * weight, 0, 0.5, -0.5, -0.5, 0.5};
    double squares = 35 * 0.25;
    for (int i = 0; i < SLOT; i++) {
        assert_near(delta_of(&scene, 5, 0)[i], expected[i], 1e-6);
        assert_near(delta_of(&scene, 5, 1)[i], i == SLOT_OBJECTNESS ? -0.5 : 0, 0);
        squares += expected[i] * expected[i];
    }
    assert_near(loss, squares, 1e-5);
}

static void a_head_without_objects_has_a_finite_loss(void **state) {
    (void)state;
    Scene scene = {.head = plain_yolo()};
    scene.head.iou_loss = BOX_LOSS_CIOU;
    scene.head.obj_normalizer = 2;
    assert_near(train(&scene), 2 * 36, 1e-5);
    scene.values[SLOT_OBJECTNESS] = NAN;
    assert_true(isnan(train(&scene)));
}

static void a_centre_on_the_far_edge_belongs_to_the_last_cell(void **state) {
    (void)state;
    Scene scene = {.head = plain_yolo(), .truths = {{0, 0, {1, 1, 0.25f, 0.25f}}}, .truth_count = 1};
    train(&scene);
    assert_near(delta_of(&scene, ROWS * COLUMNS - 1, 0)[SLOT_OBJECTNESS], 0.5, 0);
}

static void overflowed_and_vanished_boxes_give_finite_deltas(void **state) {
    (void)state;
    for (int kind = BOX_LOSS_MSE; kind <= BOX_LOSS_CIOU; kind++)
        for (int size = -200; size <= 200; size += 400) {
            Scene scene = {.head = plain_yolo(), .truths = {{0, 0, {0.1f, 0.1f, 0.25f, 0.25f}}}, .truth_count = 1};
            scene.head.iou_loss = (BoxLoss)kind;
            scene.values[SLOT_W] = scene.values[SLOT_H] = (float)size;
            assert_true(isfinite(train(&scene)));
            assert_true(isfinite(sum_of_squares(scene.delta, SLOT)));
        }
}

static Head random_yolo(Random *random) {
    Head head = plain_yolo();
    head.iou_loss = (BoxLoss)random_below(random, BOX_LOSS_CIOU + 1);
    head.new_coords = random_coin(random);
    head.objectness_smooth = random_coin(random);
    head.ignore_thresh = random_uniform(random, 0.2f, 0.7f);
    head.scale_x_y = random_uniform(random, 1, 2);
    head.truth_thresh = random_coin(random) ? 1 : 0.4f;
    head.iou_thresh = random_coin(random) ? 1 : 0.213f;
    head.obj_normalizer = random_uniform(random, 0.4f, 4);
    head.iou_normalizer = random_uniform(random, 0.05f, 1);
    head.label_smooth_eps = random_coin(random) ? 0 : 0.1f;
    head.max_delta = random_coin(random) ? INFINITY : 0.5f;
    return head;
}

static Head random_region(Random *random) {
    Head head = {.kind = HEAD_REGION,
                 .traits.sizes_in_cells = true,
                 .classes = CLASSES,
                 .anchor_count = ANCHORS,
                 .mask_count = ANCHORS};
    for (int i = 0; i < ANCHORS; i++) {
        head.mask[i] = i;
        head.anchors[i][0] = random_uniform(random, 0.4f, 3);
        head.anchors[i][1] = random_uniform(random, 0.4f, 3);
    }
    head.ignore_thresh = random_uniform(random, 0.2f, 0.7f);
    head.coord_scale = random_uniform(random, 0.5f, 2);
    head.object_scale = random_uniform(random, 1, 5);
    head.noobject_scale = random_uniform(random, 0.5f, 2);
    head.class_scale = random_uniform(random, 0.5f, 2);
    head.softmax = random_coin(random);
    head.bias_match = random_coin(random);
    head.rescore = random_coin(random);
    return head;
}

static void compare_with_reference(Scene *scene, Random *random) {
    double input[MOST], expected[MOST];
    for (int i = 0; i < MOST; i++) {
        float value = random_uniform(random, -2.5f, 1.5f);
        input[i] = scene->values[i] = scene->head.new_coords ? logistic(value) : value;
    }
    // So many truths on so few cells often share a slot.
    scene->truth_count = (int)random_below(random, MAX_TRUTHS + 1);
    for (int i = 0; i < scene->truth_count; i++) {
        Truth *truth = &scene->truths[i];
        truth->label = (int)random_below(random, CLASSES);
        truth->box.x = random_uniform(random, 0, 1);
        truth->box.y = random_uniform(random, 0, 1);
        truth->box.w = random_uniform(random, 0.05f, 0.6f);
        truth->box.h = random_uniform(random, 0.05f, 0.6f);
    }
    ReferenceHead pass = {
        &scene->head,        1,          ROWS,         COLUMNS, 48, 64, input, expected, scene->truths,
        &scene->truth_count, MAX_TRUTHS, scene->sample};
    double loss = reference_head_delta(&pass);
    assert_near(train(scene), loss, 1e-5 * loss);
    int channels = scene->head.mask_count * SLOT;
    for (int i = 0; i < ROWS * COLUMNS * channels; i++)
        assert_near(delta_of(scene, i / channels, 0)[i % channels], expected[i], 2e-5 * (1 + fabs(expected[i])));
}

static void yolo_agrees_with_the_reference(void **state) {
    (void)state;
    for (uint64_t trial = 0; trial < 600; trial++) {
        Random random = random_stream(1, RANDOM_SYNTHETIC, trial);
        compare_with_reference(&(Scene){.head = random_yolo(&random)}, &random);
    }
}

static void region_agrees_with_the_reference(void **state) {
    (void)state;
    for (uint64_t trial = 0; trial < 200; trial++) {
        Random random = random_stream(2, RANDOM_SYNTHETIC, trial);
        compare_with_reference(&(Scene){.head = random_region(&random), .sample = 12799 + trial % 2}, &random);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overlaps_worked_by_hand),
        cmocka_unit_test(mse_worked_by_hand),
        cmocka_unit_test(a_head_without_objects_has_a_finite_loss),
        cmocka_unit_test(a_centre_on_the_far_edge_belongs_to_the_last_cell),
        cmocka_unit_test(overflowed_and_vanished_boxes_give_finite_deltas),
        cmocka_unit_test(yolo_agrees_with_the_reference),
        cmocka_unit_test(region_agrees_with_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
