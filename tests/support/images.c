#include "support/images.h"

#include "backends/math/random.h"
#include "base/memory.h"
#include "image/write.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include <jpeglib.h>

static Image blank_image(int width, int height, int channels) {
    Image image = {width, height, channels, NULL};
    image.pixels = allocate(image_bytes(&image) + IMAGE_SLACK, 1);
    assert_ok(image.pixels);
    return image;
}

Image pattern_image(int width, int height, int channels, int seed) {
    Image image = blank_image(width, height, channels);
    Random random = random_stream((uint64_t)seed, RANDOM_SYNTHETIC, 0);
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            int ramps[] = {200 * x / width, 200 * y / height, 200 - 100 * x / width - 100 * y / height, 200};
            for (int channel = 0; channel < MIN(channels, COUNT_OF(ramps)); channel++)
                pixel_at(&image, x, y)[channel] = (uint8_t)(ramps[channel] + random_below(&random, 56));
        }
    }
    return image;
}

Image plain_image(int width, int height, int red, int green, int blue) {
    Image image = blank_image(width, height, 3);
    for (size_t i = 0; i < image_bytes(&image); i++)
        image.pixels[i] = (uint8_t)(i % 3 == 0 ? red : i % 3 == 1 ? green : blue);
    return image;
}

static void write_exif(struct jpeg_compress_struct *jpeg, JpegStyle style) {
    uint8_t big[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0";
    uint8_t little[] = "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0";
    big[25] = little[24] = (uint8_t)style.orientation;
    jpeg_write_marker(jpeg, JPEG_APP0 + 1, style.big_endian ? big : little, sizeof big);
}

void write_jpeg(const char *path, const Image *image, JpegStyle style) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = (JDIMENSION)image->width;
    jpeg.image_height = (JDIMENSION)image->height;
    jpeg.input_components = image->channels;
    jpeg.in_color_space = image->channels == 1 ? JCS_GRAYSCALE : image->channels == 3 ? JCS_RGB : JCS_CMYK;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    jpeg.comp_info[0].h_samp_factor = MAX(style.across, 1);
    jpeg.comp_info[0].v_samp_factor = MAX(style.down, 1);
    jpeg.restart_interval = style.restarts ? 3 : 0;
    if (style.progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    if (style.orientation)
        write_exif(&jpeg, style);
    for (int y = 0; y < image->height; y++)
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){pixel_at(image, 0, y)}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    write_bytes(path, bytes, size);
    free(bytes);
}

void write_png(const char *path, const Image *image) {
    assert_ok(make_folders(path_folder(path).text) && image_write("new.png", image, false));
    assert_int_equal(rename("new.png", path), 0); // so that any name gets a PNG
}

void write_plain_png(const char *path, int width, int height, int red, int green, int blue) {
    Image image = plain_image(width, height, red, green, blue);
    write_png(path, &image);
    free(image.pixels);
}

void write_idx(const char *path, const uint32_t *sizes, int rank, const uint8_t *values, size_t bytes) {
    assert_ok(make_folders(path_folder(path).text));
    gzFile file = gzopen(path, strcmp(path_extension(path), ".gz") == 0 ? "wb" : "wbT");
    assert_non_null(file);
    assert_int_equal(gzwrite(file, (uint8_t[]){0, 0, 8, (uint8_t)rank}, 4), 4);
    for (int i = 0; i < 4 * rank; i++)
        gzputc(file, (uint8_t)(sizes[i / 4] >> (24 - 8 * (i % 4))));
    assert_int_equal(gzfwrite(values, 1, bytes, file), bytes);
    assert_int_equal(gzclose(file), Z_OK);
}

int largest_difference(const uint8_t *a, const uint8_t *b, size_t count) {
    int largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, abs(a[i] - b[i]));
    return largest;
}
