// Decoding and drawing.
#include "support/images.h"

#include "image/draw.h"
#include "image/read.h"
#include "image/write.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Image read_image(const char *path, int channels) {
    Image image;
    assert_ok(image_read(&(TrainerInput){.path = path}, channels, &image));
    return image;
}

static void every_colour_format_gives_the_networks_channels(void **state) {
    (void)state;
    const char *names[] = {"rgba.png", "palette.png", "rgb.bmp",  "cmyk.jpg",       "progressive.jpg",
                           "rgb.webp", "turned.png",  "grey.jpg", "grey-alpha.png", "grey-16.png"};
    const uint8_t colours[][2][3] = {{{124}, {66}}, {{200, 100, 50}, {10, 60, 250}}};
    const uint8_t greys[2][3] = {{200, 200, 200}, {10, 10, 10}};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Path path;
        assert_ok(path_format(&path, "tests/fixtures/images/%s", names[i]));
        for (int channels = 1; channels <= 3; channels += 2) {
            Image image = read_image(path.text, channels);
            assert_true(image.width == 16 && image.height == 8 && image.channels == channels);
            for (int half = 0; half < 2; half++) {
                const uint8_t *expected = strstr(names[i], "grey") ? greys[half] : colours[channels / 2][half];
                // The left halves of two files are transparent, and lie on mid-grey.
                int alpha = half ? 255 : i == 0 ? 128 : strstr(names[i], "alpha") ? 9 : 255;
                uint8_t shown[3];
                for (int c = 0; c < channels; c++)
                    shown[c] = (uint8_t)lround(128 + (expected[c] - 128) * alpha / 255.0);
                assert_in_range(largest_difference(pixel_at(&image, 15 * half, 7), shown, (size_t)channels), 0, 1);
            }
            free(image.pixels);
        }
    }
}

static void exif_orientations_are_applied_in_either_byte_order(void **state) {
    (void)state;
    // The stored image has blocks 1 2 3 over 4 5 6. These are the upright one's, in reading order.
    const char *expected[] = {"123456", "321654", "654321", "456123", "142536", "415263", "635241", "362514"};
    Image stored = pattern_image(24, 16, 1, 0);
    for (int i = 0; i < 24 * 16; i++)
        stored.pixels[i] = (uint8_t)(40 * (1 + i % 24 / 8 + 3 * (i / 24 / 8)));
    for (int i = 0; i < 16; i++) {
        write_jpeg("a.jpg", &stored, (JpegStyle){.orientation = 1 + i / 2, .big_endian = i % 2});
        Image image = read_image("a.jpg", 3);
        int columns = i / 2 < 4 ? 3 : 2;
        assert_true(image.width == 8 * columns && image.height == 48 / columns);
        for (int block = 0; block < 6; block++) {
            int level = pixel_at(&image, block % columns * 8 + 4, block / columns * 8 + 4)[2],
                number = expected[i / 2][block] - '0';
            assert_near(level, 40 * number, 1);
        }
        free(image.pixels);
    }
    free(stored.pixels);
    assert_int_equal(exif_orientation((const uint8_t *)"MM\0*\xFF\xFF\xFF\xFF", 8), 1);
    assert_int_equal(exif_orientation((const uint8_t *)"MM\0*\0\0\0\x08\xFF\xFF\x01\x12", 12), 1);
}

static void content_decides_and_trailing_bytes_do_no_harm(void **state) {
    (void)state;
    Image original = pattern_image(33, 17, 3, 1);
    write_png("png.jpg", &original);
    Image image = read_image("png.jpg", 3);
    assert_memory_equal(image.pixels, original.pixels, image_bytes(&original));
    free(image.pixels);

    write_jpeg("a.jpg", &original, (JpegStyle){0});
    Image clean = read_image("a.jpg", 3);
    assert_in_range(largest_difference(clean.pixels, original.pixels, image_bytes(&clean)), 0, 4);
    FILE *stream = fopen("a.jpg", "ab");
    assert_true(stream && fputs("\xFF\xD8 a phone's extras", stream) >= 0 && fclose(stream) == 0);
    image = read_image("a.jpg", 3);
    assert_memory_equal(image.pixels, clean.pixels, image_bytes(&clean));
    free(image.pixels);
    free(clean.pixels);
    free(original.pixels);
}

static void expect_every_cut_refused(const char *path, size_t harmless_tail) {
    size_t size;
    uint8_t *bytes = read_file(path, 1 << 20, &size);
    assert_ok(bytes);
    Decoder decoder = {0};
    Image image;
    assert_ok(decode_image(&decoder, bytes, size, &(DecodeTarget){.channels = 3}, &image));
    for (size_t cut = 0; cut < size - harmless_tail; cut++)
        assert_false(decode_image(&decoder, bytes, cut, &(DecodeTarget){.channels = 3}, &image) || decoder.starved);
    decoder_free(&decoder);
    free(bytes);
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    expect_every_cut_refused("tests/fixtures/images/rgb.bmp", 0);
    expect_every_cut_refused("tests/fixtures/images/cmyk.jpg", 4); // its end marker, and two bytes that no pixel needs
    expect_every_cut_refused("tests/fixtures/images/progressive.jpg", 2); // its end marker
    expect_every_cut_refused("tests/fixtures/images/rgba.png", 4);        // its last checksum
}

static void limits_are_named(void **state) {
    (void)state;
    Image image;
    write_bytes("big.png", "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\xC3\x50\0\0\xC3\x50\x08\x02\0\0", 29);
    assert_fails(image_read(&(TrainerInput){.path = "big.png"}, 3, &image),
                 "big.png: an image of 50000 x 50000 is outside the limits");
    write_text("big.jpg", "");
    assert_fails(image_read(&(TrainerInput){.path = "big.jpg"}, 3, &image), "big.jpg: the file is empty");
    assert_int_equal(truncate("big.jpg", MAX_IMAGE_FILE_BYTES + 1L), 0);
    assert_fails(image_read(&(TrainerInput){.path = "big.jpg"}, 3, &image), "larger than the limit of 512 MiB");
    assert_fails(image_read(&(TrainerInput){.path = "."}, 3, &image), "not a file");
    assert_fails(image_read(&(TrainerInput){.path = "absent.png"}, 3, &image), "absent.png: cannot open");
}

static Image decode_file(Decoder *decoder, const char *path, DecodeTarget target) {
    Image image = {0};
    assert_ok(decoder_read(decoder, path) &&
              decode_image(decoder, decoder->file.bytes, decoder->file_size, &target, &image));
    return image;
}

static void training_decodes_small_but_never_below_its_need(void **state) {
    (void)state;
    Image large = pattern_image(640, 320, 3, 2);
    write_jpeg("a.jpg", &large, (JpegStyle){.across = 2, .down = 2});
    write_jpeg("turned.jpg", &large, (JpegStyle){.orientation = 6});
    write_png("a.png", &large);
    const struct {
        const char *path;
        int least_width, least_height, width, height;
    } cases[] = {{"a.jpg", 161, 161, 640, 320},
                 {"a.jpg", 160, 160, 320, 160},
                 {"a.jpg", 10, 10, 20, 10},
                 {"a.png", 70, 70, 160, 80},
                 {"turned.jpg", 80, 160, 80, 160}};
    Decoder decoder = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        DecodeTarget target = {3, .least_width = cases[i].least_width, .least_height = cases[i].least_height};
        Image image = decode_file(&decoder, cases[i].path, target);
        assert_int_equal(image.width, cases[i].width);
        assert_int_equal(image.height, cases[i].height);
        if (image.width < 320) // Averaging has removed the detail, and left the middle of the ramp.
            assert_in_range(pixel_at(&image, image.width / 2, image.height / 2)[0], 118, 142);
    }
    decoder_free(&decoder);
    free(large.pixels);
}

static void boxes_and_captions_are_drawn_inside_the_image(void **state) {
    (void)state;
    const uint8_t yellow[] = {255, 214, 10}, ground[] = {9, 9, 9};
    Image image = plain_image(100, 80, 9, 9, 9), grid;
    draw_box(&image, (Box){0.5f, 0.5f, 0.4f, 0.5f}, 0, "H\xC3\xA9\n");
    assert_memory_equal(pixel_at(&image, 30, 40), yellow, 3);
    assert_memory_equal(pixel_at(&image, 69, 59), yellow, 3);
    assert_memory_equal(pixel_at(&image, 70, 40), ground, 3);
    assert_memory_equal(pixel_at(&image, 50, 40), ground, 3);
    int ink = 0;
    for (int i = 0; i < 100 * 20; i++)
        ink += image.pixels[3 * i] == 0;
    assert_in_range(ink, 25, 60);
    draw_box(&image, (Box){NAN, 9, INFINITY, -3}, -5, "a caption that is much wider than the whole of the image");
    draw_caption(&image, 99, 1, "below the image");

    assert_ok(image_grid((Image[]){image, image, image}, 3, &grid) && image_write("grid.png", &grid, true) &&
              image_write("grid.JPG", &grid, true));
    Image png = read_image("grid.png", 3), jpeg = read_image("grid.JPG", 3);
    assert_true(png.width == 212 && png.height == 172 && jpeg.width == 212);
    assert_memory_equal(pixel_at(&png, 4, 88 + 40), pixel_at(&image, 0, 40), 300);
    assert_memory_not_equal(png.pixels, jpeg.pixels, image_bytes(&png));
    assert_fails(image_write("absent/a.png", &grid, true), "absent/a.png: cannot write");
    free(image.pixels);
    free(grid.pixels);
    free(png.pixels);
    free(jpeg.pixels);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_colour_format_gives_the_networks_channels),
        scratch_test(exif_orientations_are_applied_in_either_byte_order),
        scratch_test(content_decides_and_trailing_bytes_do_no_harm),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        scratch_test(limits_are_named),
        scratch_test(training_decodes_small_but_never_below_its_need),
        scratch_test(boxes_and_captions_are_drawn_inside_the_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
