// Batches: their order, their independence of threads and the cache, broken images, and inference.
#include "support/batches.h"

#include "base/team.h"
#include "dataset/labels/labels.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Path numbered(int index, const char *extension) {
    Path path;
    assert_ok(path_format(&path, "s/%02d/image.%s", index, extension));
    return path;
}

static void a_shuffle_is_an_even_permutation(void **state) {
    (void)state;
    for (int count = 1; count < 1100; count += 1 + count / 3) {
        bool seen[1100] = {false};
        for (int i = 0; i < count; i++)
            seen[shuffled(7, i, count)] = true;
        assert_null(memchr(seen, false, (size_t)count));
    }
    int pairs[5][5] = {{0}};
    for (uint64_t key = 0; key < 20000; key++)
        pairs[shuffled(key, 0, 5)][shuffled(key, 1, 5)]++;
    for (int first = 0; first < 5; first++)
        for (int second = 0; second < 5; second++)
            assert_near(pairs[first][second], first == second ? 0 : 1000, 130);
}

static void each_epoch_passes_every_image_through_exactly(void **state) {
    (void)state;
    Image images[12];
    for (int i = 0; i < 12; i++) {
        images[i] = pattern_image(13, 7, 3, i);
        write_png(numbered(i, "png").text, &images[i]);
    }
    LoaderOptions options = plain_options(13, 7);
    Feed *feed = feed_open("s", false, &options);
    assert_ok(feed_load(feed, 0, 24));
    int seen[2] = {0, 0};
    for (int i = 0; i < 24; i++) {
        const Truth *truth = feed_truths(feed, i);
        assert_true(feed->truth_counts[i] == 1 && truth->weight == 1);
        assert_memory_equal(feed_image(feed, i).pixels, images[truth->label].pixels, feed->sample_bytes);
        seen[i / 12] |= 1 << truth->label;
    }
    assert_true(seen[0] == 0xFFF && seen[1] == 0xFFF);
    assert_memory_not_equal(feed->pixels, feed_image(feed, 12).pixels, 12 * feed->sample_bytes);
    feed_close(feed);
    for (int i = 0; i < 12; i++)
        free(images[i].pixels);
}

// JPEGs of every kind that is decoded by another route, and two that are broken near their ends.
static void write_varied_set(void) {
    const int factors[][2] = {{1, 1}, {2, 1}, {2, 2}, {1, 2}, {4, 1}};
    for (int i = 0; i < 42; i++) {
        Image image = pattern_image(45 + i * i / 3, 50 + i * 37 % 300, i % 11 ? 3 : 1, i);
        JpegStyle style = {factors[i % 5][0], factors[i % 5][1], i % 13 ? 0 : 6, false, i % 4 == 3, i % 3 == 0};
        write_jpeg(numbered(i, "jpg").text, &image, style);
        write_text(numbered(i, "txt").text, "0 .3 .3 .4 .4\n1 .6 .7 .5 .3\n2 .5 .5 .9 .9");
        free(image.pixels);
    }
    for (int i = 40; i < 42; i++) {
        size_t size;
        uint8_t *bytes = read_file(numbered(i, "jpg").text, 1 << 24, &size);
        assert_ok(bytes);
        bytes[size - 302] = 0xFF; // the end marker, too early
        bytes[size - 301] = 0xD9;
        write_bytes(numbered(i, "jpg").text, bytes, i == 40 ? size : size - 400);
        free(bytes);
    }
}

static void expect_same_samples(bool detector, LoaderOptions options) {
    team_resize(1);
    options.cache_bytes = 1 << 26;
    Feed *whole = feed_open("s", detector, &options);
    assert_ok(feed_load(whole, 0, 168));
    const size_t budgets[] = {0, 100000};
    for (int i = 0; i < COUNT_OF(budgets); i++) {
        team_resize(2 + 3 * i);
        options.cache_bytes = budgets[i];
        Feed *shards = feed_open("s", detector, &options);
        for (int first = 161; first >= 0; first -= 7)
            assert_ok(feed_load(shards, first, 7));
        assert_int_equal(largest_difference(whole->pixels, shards->pixels, 168 * whole->sample_bytes), 0);
        assert_memory_equal(whole->truths, shards->truths, sizeof whole->truths);
        assert_memory_equal(whole->truth_counts, shards->truth_counts, sizeof whole->truth_counts);
        LoaderUsage usage = loader_usage(shards->loader);
        assert_true(usage.skipped == 2 && usage.cache_bytes <= budgets[i] && (usage.cache_hits > 0) == (i == 1));
        feed_close(shards);
    }
    options.seed++;
    Feed *other = feed_open("s", detector, &options);
    assert_ok(feed_load(other, 0, 4));
    assert_memory_not_equal(whole->pixels, other->pixels, 4 * whole->sample_bytes);
    feed_close(other);
    feed_close(whole);
}

// A classifier refuses folders that have boxes.
static void remove_label_files(const char *folder) {
    Strings images = {0};
    assert_ok(list_images(folder, &images));
    for (int i = 0; i < images.count; i++) {
        Path path;
        assert_ok(label_file_to_write(strings_at(&images, i), &path));
        remove(path.text);
    }
    strings_free(&images);
}

static void threads_shards_and_the_cache_change_no_pixel(void **state) {
    (void)state;
    write_varied_set();
    LoaderOptions options = plain_options(24, 20);
    options.augmentation = (Augmentation){.flip = true,
                                          .flip_vertical = true,
                                          .mixup = true,
                                          .cutmix = true,
                                          .mosaic = true,
                                          .hue = 0.1f,
                                          .saturation = 1.5f,
                                          .exposure = 1.5f,
                                          .blur = 1,
                                          .gaussian_noise = 5,
                                          .min_crop = 20,
                                          .max_crop = 60,
                                          .aspect = 0.75f,
                                          .jitter = 0.3f,
                                          .resize = 1.5f,
                                          .min_visible = 0.25f,
                                          .letter_box = true};
    expect_same_samples(true, options);
    remove_label_files("s");
    expect_same_samples(false, options);
    options.augmentation.angle = 20;
    options.input.channels = 1;
    expect_same_samples(false, options);
}

static void broken_images_are_named_once_and_replaced(void **state) {
    (void)state;
    for (int i = 0; i < 20; i++)
        write_plain_png(numbered(i, "png").text, 4, 4, 100 + i, 0, 0);
    write_text(numbered(5, "png").text, "");
    LoaderOptions options = plain_options(4, 4);
    options.cache_bytes = 1 << 20;
    Feed *feed = feed_open("s", false, &options);
    assert_ok(feed_load(feed, 0, 60));
    for (int i = 0; i < 60; i++)
        assert_int_equal(feed_image(feed, i).pixels[0], 100 + feed_truths(feed, i)->label);
    assert_string_equal(warnings(),
                        "s/05/image.png: the file is empty; copy it again, or remove it (skipped; 1 so far)\n");
    LoaderUsage usage = loader_usage(feed->loader);
    assert_true(usage.images_read == 20 && usage.cache_hits == 41 && usage.skipped == 1 &&
                usage.bytes_read > 19UL * 57);
    assert_true(usage.read_seconds > 0 && usage.decode_seconds > 0 && usage.augment_seconds > 0);
    assert_int_equal(loader_full_cache_bytes(feed->data->train, &options), usage.cache_bytes / 19 * 20);
    DecodingNeeds needs = {0};
    assert_ok(loader_measure(feed->data->train, &options, true, &(size_t){0}, &needs));
    assert_true(needs.ordinary > 0 && needs.largest >= needs.ordinary && path_exists(needs.largest_path.text));

    float pixels[3][48];
    ImageSize sizes[3];
    assert_ok(load_inference(feed->loader, 4, 3, pixels[0], sizes));
    assert_true(sizes[0].width == 4 && sizes[1].width == 0 && sizes[2].height == 4 && pixels[2][0] == 106 / 255.0f);
    assert_int_equal(count_occurrences(warnings(), "\n"), 1);
    Decoder decoder = {0};
    assert_fails(load_input(&decoder, &(TrainerInput){.path = "s/05/image.png"}, &options.input, pixels[0], sizes),
                 "the file is empty");
    decoder_free(&decoder);
    assert_int_equal(rename("s/06/image.png", "away.png"), 0);
    assert_true(load_inference(feed->loader, 6, 1, pixels[0], sizes) && sizes[0].width == 0);
    assert_int_equal(rename("away.png", "s/06/image.png"), 0);
    assert_true(load_inference(feed->loader, 6, 1, pixels[0], sizes) && sizes[0].width == 4);
    feed_close(feed);

    for (int i = 0; i < 11; i++)
        assert_int_equal(truncate(numbered(i, "png").text, 40), 0);
    feed = feed_open("s", false, &options);
    assert_fails(feed_load(feed, 0, 20), "11 of 20 images cannot be read");
    feed_close(feed);
    write_text("t/a/1.png", "");
    feed = feed_open("t", false, &options);
    assert_fails(feed_load(feed, 0, 1), "all of them");
    options.input.channels = 4;
    assert_fails(loader_open(feed->data->train, &options), "set channels=1 or channels=3");
    feed_close(feed);
}

static void idx_images_load_alike_from_memory_and_from_disk(void **state) {
    (void)state;
    Image all = pattern_image(6, 5 * 4, 1, 0);
    write_idx("a-labels-idx1", (uint32_t[]){5}, 1, (uint8_t[]){0, 1, 2, 3, 4}, 5);
    const char *paths[] = {"a-images-idx3", "a-images-idx3.gz"};
    for (int i = 0; i < 4; i++) {
        write_idx(paths[i % 2], (uint32_t[]){5, 4, 6}, 3, all.pixels, 120);
        LoaderOptions options = plain_options(6, 4);
        int channels = options.input.channels = i < 2 ? 1 : 3, flipped = 0;
        options.augmentation.flip = true;
        Feed *feed = feed_open(paths[i % 2], false, &options);
        assert_ok(feed_load(feed, 0, 200));
        for (int sample = 0; sample < 200; sample++) {
            const uint8_t *source = all.pixels + 24L * feed_truths(feed, sample)->label;
            const uint8_t *pixels = feed_image(feed, sample).pixels;
            bool flip = pixels[0] != source[0];
            flipped += flip;
            for (int j = 0; j < 24 * channels; j++)
                assert_int_equal(pixels[j],
                                 source[j / channels / 6 * 6 + (flip ? 5 - j / channels % 6 : j / channels % 6)]);
        }
        assert_in_range(flipped, 75, 125);
        assert_int_equal(loader_usage(feed->loader).bytes_read, i % 2 ? 0 : 200 * 24);
        feed_close(feed);
    }
    free(all.pixels);
}

static void expect_input(const InputShape *input, const float *expected) {
    float pixels[16];
    ImageSize size;
    Decoder decoder = {0};
    assert_ok(load_input(&decoder, &(TrainerInput){.path = "a.png"}, input, pixels, &size));
    decoder_free(&decoder);
    assert_true(size.width == 4 && size.height == 2);
    for (int i = 0; i < input->width * input->height; i++)
        assert_near(pixels[i] * 255, expected[i], 1e-4);
}

static void inference_resizes_as_darknet_does(void **state) {
    (void)state;
    write_png("a.png", &(Image){4, 2, 1, (uint8_t[]){0, 30, 60, 120, 100, 130, 160, 220}});
    expect_input(&(InputShape){3, 3, 1, FIT_STRETCH, .antialias = false},
                 (float[]){0, 45, 120, 50, 95, 170, 100, 145, 220});
    expect_input(&(InputShape){2, 2, 1, FIT_COVER, .antialias = false}, (float[]){30, 60, 130, 160});
    // Six wide once resized, of which columns 1 to 3 are kept.
    expect_input(&(InputShape){3, 3, 1, FIT_COVER, .antialias = false},
                 (float[]){18, 36, 54, 68, 86, 104, 118, 136, 154});
    expect_input(&(InputShape){4, 1, 1, FIT_COVER, .antialias = false}, (float[]){0, 30, 60, 120});
    const float bar = 127.5f;
    expect_input(&(InputShape){5, 2, 1, FIT_LETTERBOX, .antialias = false},
                 (float[]){0, 30, 60, 120, bar, 100, 130, 160, 220, bar});
    expect_input(&(InputShape){7, 2, 1, FIT_LETTERBOX, .antialias = false},
                 (float[]){bar, 0, 30, 60, 120, bar, bar, bar, 100, 130, 160, 220, bar, bar});

    Box box = {0.5f, 0.4f, 0.2f, 0.1f};
    Box undone = box_on_image(box, &(InputShape){416, 416, 3, FIT_LETTERBOX, .antialias = false},
                              (ImageSize){640, 424}); // 275 high
    assert_true(undone.x == 0.5f && undone.w == 0.2f);
    assert_near(undone.y, (0.4 * 416 - 70.5) / 275, 1e-6);
    assert_near(undone.h, 0.1 * 416 / 275, 1e-6);
    assert_true(
        box_on_image(box, &(InputShape){416, 416, 3, FIT_STRETCH, .antialias = false}, (ImageSize){640, 424}).y ==
        0.4f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shuffle_is_an_even_permutation),
        scratch_test(each_epoch_passes_every_image_through_exactly),
        scratch_test(threads_shards_and_the_cache_change_no_pixel),
        scratch_test(broken_images_are_named_once_and_replaced),
        scratch_test(idx_images_load_alike_from_memory_and_from_disk),
        scratch_test(inference_resizes_as_darknet_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
