// Augmentation, judged by what the pixels show.
#include "support/batches.h"

#include "loader/augment.h"

#include <stdlib.h>
#include <string.h>

static const uint8_t RED[] = {255, 0, 0};

static bool is_red(const Image *image, int x, int y) {
    return pixel_at(image, x, y)[0] > 128;
}

static int count_red(const Image *image, Area area) {
    int count = 0;
    for (int y = MAX(area.top, 0); y < MIN(area.bottom, image->height); y++)
        for (int x = MAX(area.left, 0); x < MIN(area.right, image->width); x++)
            count += is_red(image, x, y);
    return count;
}

static Area red_extent(const Image *image) {
    Area extent = {image->width, image->height, 0, 0};
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++)
            if (is_red(image, x, y))
                extent = (Area){MIN(extent.left, x), MIN(extent.top, y), MAX(extent.right, x + 1), y + 1};
    return extent;
}

// A red rectangle on blue.
static void write_target(int width, int height, Area area) {
    Image image = plain_image(width, height, 0, 0, 200);
    for (int y = area.top; y < area.bottom; y++)
        for (int x = area.left; x < area.right; x++)
            memcpy(pixel_at(&image, x, y), RED, 3);
    write_png("s/a/1.png", &image);
    free(image.pixels);
}

static Feed *load_all(bool detector, const LoaderOptions *options) {
    Feed *feed = feed_open("s", detector, options);
    assert_ok(feed_load(feed, 0, FEED_SAMPLES));
    return feed;
}

static Area area_of(Box box, const Image *image, int margin) {
    return (Area){(int)lrintf((box.x - box.w / 2) * image->width) - margin,
                  (int)lrintf((box.y - box.h / 2) * image->height) - margin,
                  (int)lrintf((box.x + box.w / 2) * image->width) + margin,
                  (int)lrintf((box.y + box.h / 2) * image->height) + margin};
}

// Boxes are red inside, and nothing else is, but for slivers under a pixel wide.
static void expect_boxes_on_red(const Feed *feed, int sample) {
    Image image = feed_image(feed, sample);
    for (int i = 0; i < feed->truth_counts[sample]; i++) {
        Box box = feed_truths(feed, sample)[i].box;
        Area inner = area_of(box, &image, -1), exact = area_of(box, &image, 0);
        assert_true(exact.left >= 0 && exact.top >= 0 && exact.right <= image.width && exact.bottom <= image.height);
        assert_int_equal(count_red(&image, inner), MAX(0, inner.right - inner.left) * MAX(0, inner.bottom - inner.top));
    }
    for (int i = 0; i < feed->truth_counts[sample]; i++) {
        Area outer = area_of(feed_truths(feed, sample)[i].box, &image, 1);
        for (int y = MAX(outer.top, 0); y < MIN(outer.bottom, image.height); y++)
            for (int x = MAX(outer.left, 0); x < MIN(outer.right, image.width); x++)
                pixel_at(&image, x, y)[0] = 0;
    }
    for (int y = 0; y < image.height - 1; y++)
        for (int x = 0; x < image.width - 1; x++)
            assert_in_range(count_red(&image, (Area){x, y, x + 2, y + 2}), 0, 3);
}

static void boxes_follow_their_objects(void **state) {
    (void)state;
    write_target(100, 50, (Area){10, 20, 40, 40});
    write_text("s/a/1.txt", "0 0.25 0.6 0.3 0.4");
    for (int variant = 0; variant < 4; variant++) {
        LoaderOptions options = plain_options(64, 48);
        options.augmentation.flip = true;
        options.augmentation.jitter = 0.3f;
        options.augmentation.resize = 1.5f;
        options.augmentation.letter_box = variant & 1;
        options.augmentation.mosaic = variant & 2;
        options.augmentation.flip_vertical = variant != 0;
        Feed *feed = load_all(true, &options);
        int several = 0, on_right = 0;
        for (int i = 0; i < FEED_SAMPLES; i++) {
            Box box = feed_truths(feed, i)->box;
            Area area = area_of(box, &(Image){64, 48, 3, NULL}, 1);
            bool whole =
                feed->truth_counts[i] == 1 && area.left > 0 && area.top > 0 && area.right < 64 && area.bottom < 48;
            if (variant == 1 && whole)
                assert_near(box.w * 64 / (box.h * 48), 1.5, 1e-3);
            several += feed->truth_counts[i] > 1;
            on_right += box.x > 0.5f;
            expect_boxes_on_red(feed, i);
        }
        assert_in_range(several, variant & 2 ? 40 : 0, variant & 2 ? 140 : 0);
        assert_in_range(on_right, 60, 160);
        feed_close(feed);
    }
}

static void a_difficult_region_is_hidden_but_for_the_objects_in_it(void **state) {
    (void)state;
    write_target(40, 20, (Area){0, 0, 30, 20});
    write_text("s/a/1.xml",
               "<annotation><object><name>a</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>10</xmax><ymax>10</ymax>"
               "</bndbox></object><object><name>a</name><difficult>1</difficult><bndbox><xmin>0</xmin><ymin>0</ymin>"
               "<xmax>20</xmax><ymax>20</ymax></bndbox></object></annotation>");
    LoaderOptions options = plain_options(40, 20);
    Feed *feed = load_all(true, &options);
    Image image = feed_image(feed, 0);
    assert_int_equal(feed->truth_counts[0], 1);
    assert_int_equal(*pixel_at(&image, 5, 5), 255);
    assert_in_range(*pixel_at(&image, 15, 15), 190, 192); // the image's mean
    assert_int_equal(*pixel_at(&image, 25, 15), 255);
    feed_close(feed);
}

static void unaugmented_boxes_keep_their_order_up_to_max(void **state) {
    (void)state;
    write_target(40, 20, (Area){0, 0, 10, 20});
    write_text("s/a/1.txt", "0 .1339 .2017 .1867 .2189\n3 .5 .5 .02 .5\n1 .4 .6 .5 .3\n2 .7 .7 .1 .3");
    LoaderOptions options = plain_options(40, 20);
    Feed *feed = load_all(true, &options);
    assert_int_equal(feed->truth_counts[0], 3); // The second box is under a pixel wide.
    assert_true(feed->truths[0].label == 0 && feed->truths[1].label == 1 && feed->truths[2].label == 2);
    assert_near(feed->truths[0].box.x, 0.1339, 1e-7);
    assert_near(feed->truths[0].box.h, 0.2189, 1e-7);
    assert_int_equal(count_red(&(Image){40, 20, 3, feed->pixels}, (Area){0, 0, 40, 20}), 200);
    feed_close(feed);

    options = plain_options(40, 40);
    options.max_truths = 1;
    options.augmentation.letter_box = true;
    feed = load_all(true, &options);
    int kept[4] = {0};
    for (int i = 0; i < FEED_SAMPLES; i++)
        kept[feed_truths(feed, i)->label] += feed->truth_counts[i];
    for (int label = 0; label < 3; label++)
        assert_near(kept[label], FEED_SAMPLES / 3.0, 25);
    assert_memory_equal(feed->pixels, ((uint8_t[]){64, 0, 150}), 3); // the bar has the mean colour
    feed_close(feed);
}

static void a_mixed_targets_weights_match_its_pixels(void **state) {
    (void)state;
    write_plain_png("s/0/1.png", 20, 16, 200, 0, 0);
    write_plain_png("s/1/1.png", 20, 16, 0, 200, 0);
    write_plain_png("s/2/1.png", 20, 16, 0, 0, 200);
    for (int mix = 0; mix < 3; mix++) {
        LoaderOptions options = plain_options(20, 16);
        options.augmentation.mixup = mix == 0;
        options.augmentation.cutmix = mix == 1;
        options.augmentation.mosaic = mix == 2;
        Feed *feed = load_all(false, &options);
        int mixed = 0;
        for (int i = 0; i < FEED_SAMPLES; i++) {
            double sums[3] = {0};
            for (size_t j = 0; j < feed->sample_bytes; j++)
                sums[j % 3] += feed_image(feed, i).pixels[j] / (200.0 * 20 * 16);
            for (int label = 0; label < 3; label++)
                assert_near(class_target(feed_truths(feed, i), feed->truth_counts[i], label, 3, 0), sums[label], 1e-6);
            mixed += feed->truth_counts[i] == (mix == 2 ? 4 : 2);
        }
        assert_in_range(mixed, 95, 145);
        feed_close(feed);
    }
}

static void expect_red_sides(Augmentation augmentation, int least_width, int most_width, int least_height,
                             int most_height) {
    LoaderOptions options = plain_options(40, 40);
    options.augmentation = augmentation;
    Feed *feed = load_all(false, &options);
    Area sides = {40, 40, 0, 0};
    for (int i = 0; i < FEED_SAMPLES; i++) {
        Image image = feed_image(feed, i);
        Area extent = red_extent(&image);
        int width = extent.right - extent.left, height = extent.bottom - extent.top;
        sides =
            (Area){MIN(sides.left, width), MIN(sides.top, height), MAX(sides.right, width), MAX(sides.bottom, height)};
    }
    assert_near(sides.left, least_width, 1);
    assert_near(sides.right, most_width, 1);
    assert_near(sides.top, least_height, 1);
    assert_near(sides.bottom, most_height, 1);
    feed_close(feed);
}

static void zoom_aspect_and_angle_span_their_ranges(void **state) {
    (void)state;
    write_target(40, 40, (Area){15, 15, 25, 25});
    Augmentation zoom = NO_AUGMENTATION, aspect = NO_AUGMENTATION, angle = NO_AUGMENTATION;
    expect_red_sides(zoom, 10, 10, 10, 10);
    zoom.min_crop = 20;
    zoom.max_crop = 60;
    expect_red_sides(zoom, 5, 15, 5, 15);
    aspect.aspect = 1.5f;
    expect_red_sides(aspect, 10, 15, 10, 15);
    angle.angle = 45;
    expect_red_sides(angle, 10, 14, 10, 14);
}

static void blur_spares_boxes_and_noise_comes_half_the_time(void **state) {
    (void)state;
    write_target(40, 40, (Area){10, 10, 30, 30});
    write_text("s/a/1.txt", "0 .5 .5 .5 .5");
    for (int variant = 0; variant < 3; variant++) {
        LoaderOptions options = plain_options(40, 40);
        options.augmentation.blur = (int[]){1, 5, 0}[variant];
        options.augmentation.gaussian_noise = variant == 2 ? 30 : 0;
        Feed *feed = load_all(true, &options);
        int outside = 0, inside = 0;
        for (int i = 0; i < FEED_SAMPLES; i++) {
            Image image = feed_image(feed, i);
            outside += pixel_at(&image, 9, 20)[2] != 200;
            inside += memcmp(pixel_at(&image, 10, 20), RED, 3) != 0;
        }
        assert_in_range(outside, 95, 145);
        assert_near(inside, variant ? outside : 0, variant == 2 ? 30 : 0);
        feed_close(feed);
    }
}

static void the_keys_in_force_are_listed(void **state) {
    (void)state;
    Augmentation augmentation = NO_AUGMENTATION;
    char text[256];
    describe_augmentation(&augmentation, false, text, sizeof text);
    assert_string_equal(text, "none");
    augmentation.flip = augmentation.mosaic = true;
    augmentation.angle = 7;
    augmentation.jitter = 0.3f;
    describe_augmentation(&augmentation, false, text, sizeof text);
    assert_string_equal(text, "flip, angle 7, mosaic");
    describe_augmentation(&augmentation, true, text, sizeof text);
    assert_string_equal(text, "flip, jitter 0.3, mosaic");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(boxes_follow_their_objects),
        scratch_test(a_difficult_region_is_hidden_but_for_the_objects_in_it),
        scratch_test(unaugmented_boxes_keep_their_order_up_to_max),
        scratch_test(a_mixed_targets_weights_match_its_pixels),
        scratch_test(zoom_aspect_and_angle_span_their_ranges),
        scratch_test(blur_spares_boxes_and_noise_comes_half_the_time),
        cmocka_unit_test(the_keys_in_force_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
