// The loader's kernels, on each instruction set, against plain float64.
#include "support/images.h"

#include "backends/math/random.h"
#include "image/pixels.h"

#include <stdlib.h>
#include <string.h>

// The textbook's conversion to HSV and back.
static void recolour(double *rgb, const Projection *projection) {
    double most = fmax(rgb[0], fmax(rgb[1], rgb[2])), chroma = most - fmin(rgb[0], fmin(rgb[1], rgb[2]));
    int top = most == rgb[0] ? 0 : most == rgb[1] ? 1 : 2;
    double hue = chroma == 0 ? 0 : 2 * top + (rgb[(top + 1) % 3] - rgb[(top + 2) % 3]) / chroma;
    hue = fmod(hue + 6 * projection->hue + 60, 6);
    double s = most == 0 ? 0 : chroma / most * projection->saturation, v = most * projection->exposure,
           f = hue - floor(hue);
    double p = v * (1 - s), q = v * (1 - s * f), t = v * (1 - s * (1 - f));
    const double sectors[6][3] = {{v, t, p}, {q, v, p}, {p, v, t}, {p, q, v}, {t, p, v}, {v, p, q}};
    memcpy(rgb, sectors[(int)hue], sizeof sectors[0]);
}

// False on the image's edge, where rounding decides between inside and outside.
static bool expected_pixel(const Image *source, const Projection *projection, int x, int y, double *colour) {
    double at[2], near[2], last[] = {source->width - 1, source->height - 1};
    for (int axis = 0; axis < 2; axis++) {
        at[axis] = (double)projection->origin[axis] + (double)x * projection->across[axis] +
                   (double)y * projection->down[axis];
        near[axis] = fmin(fmax(at[axis], 0), last[axis]);
    }
    double beyond = fmax(fabs(at[0] - near[0]), fabs(at[1] - near[1]));
    for (int channel = 0; channel < source->channels; channel++) {
        colour[channel] = beyond > 0.5 ? projection->outside[channel] : 0;
        for (int row = (int)near[1]; beyond <= 0.5 && row <= (int)ceil(near[1]); row++)
            for (int column = (int)near[0]; column <= (int)ceil(near[0]); column++)
                colour[channel] +=
                    (1 - fabs(near[0] - column)) * (1 - fabs(near[1] - row)) * pixel_at(source, column, row)[channel];
    }
    if (source->channels == 3)
        recolour(colour, projection);
    else
        colour[0] *= projection->exposure;
    return fabs(beyond - 0.5) > 0.01;
}

static Projection random_view(Random *random, int trial) {
    float step = random_scale(random, trial % 7 ? 2.5f : 30), lean = trial % 3 ? 0 : random_uniform(random, -1, 1);
    Projection projection = {{random_uniform(random, -5, 40), random_uniform(random, -5, 5)},
                             {random_coin(random) ? step : -step, lean},
                             {-lean, random_scale(random, 2)},
                             .saturation = 1,
                             .exposure = 1,
                             .outside = {10, 200, 90}};
    if (trial % 5 == 4) // whole pixels, which are copied
        return (Projection){
            {trial % 2 ? 0.0f : 299.0f, 1}, {trial % 2 ? 1.0f : -1.0f, 0}, {0, 1}, .saturation = 1, .exposure = 1};
    if (trial % 2) {
        projection.hue = random_uniform(random, -1, 1);
        projection.saturation = random_scale(random, 1.5f);
        projection.exposure = random_scale(random, 1.5f);
    }
    return projection;
}

static void check_painting(const PixelKernels *kernels, int trial) {
    Random random = random_stream(1, RANDOM_SYNTHETIC, (uint64_t)trial);
    int channels = random_coin(&random) ? 3 : 1, widths[] = {1, 2, 37, 300, 2000, 300};
    Image source = pattern_image(widths[trial % 6], 1 + (int)random_below(&random, 30), channels, trial);
    int width = 3 + (int)random_below(&random, 297);
    Image canvas = pattern_image(width, 9, channels, 0), before = pattern_image(width, 9, channels, 0);
    Projection projection = random_view(&random, trial);
    kernels->paint(&source, &projection, (Area){1, 1, width - 1, 8}, &canvas);
    // Half a level for each rounding, and a little for 8-bit weights. Colour changes magnify the first.
    double tolerance = trial % 5 == 4 ? 1e-6 : trial % 2 ? 3.5 : 1.25, colour[3] = {0};
    for (int y = 0; y < 9; y++) {
        for (int x = 0; x < width; x++) {
            if (x == 0 || y == 0 || x == width - 1 || y == 8)
                assert_memory_equal(pixel_at(&canvas, x, y), pixel_at(&before, x, y), (size_t)channels);
            else if (expected_pixel(&source, &projection, x, y, colour))
                for (int channel = 0; channel < channels; channel++)
                    assert_near(pixel_at(&canvas, x, y)[channel], fmin(fmax(colour[channel], 0), 255), tolerance);
        }
    }
    free(source.pixels);
    free(canvas.pixels);
    free(before.pixels);
}

static void check_blur(const PixelKernels *kernels) {
    Image sharp = plain_image(9, 9, 0, 100, 0), soft = plain_image(9, 9, 1, 1, 1);
    pixel_at(&sharp, 4, 4)[0] = 255;
    float rows[2 * (9 + 2) * 3];
    kernels->blur(&sharp, 2, rows, &soft);
    const double weights[] = {0, 0, 0.07077, 0.24446, 0.36955, 0.24446, 0.07077, 0, 0}; // a deviation of 1.1
    for (int i = 0; i < 81; i++) {
        assert_near(soft.pixels[3 * i], 255 * weights[i / 9] * weights[i % 9], 0.51);
        assert_int_equal(soft.pixels[3 * i + 1], 100);
    }
    free(sharp.pixels);
    free(soft.pixels);
}

static void check_noise(const PixelKernels *kernels) {
    uint8_t pixels[20000];
    memset(pixels, 128, sizeof pixels);
    kernels->add_noise(pixels, sizeof pixels, 10, 5);
    double sum = 0, squares = 0;
    for (int i = 0; i < COUNT_OF(pixels); i++) {
        sum += pixels[i] - 128;
        squares += (pixels[i] - 128) * (pixels[i] - 128);
    }
    assert_near(sum / COUNT_OF(pixels), 0, 0.25);
    assert_near(sqrt(squares / COUNT_OF(pixels)), 10, 0.2);
}

static void kernels_agree_with_float64(void **state) {
    (void)state;
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (!isa_supported(isa))
            continue;
        assert_ok(isa_force(isa_name(isa)));
        for (int trial = 0; trial < 420; trial++)
            check_painting(ISA_CHOOSE(pixel_kernels), trial);
        check_blur(ISA_CHOOSE(pixel_kernels));
        check_noise(ISA_CHOOSE(pixel_kernels));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_agree_with_float64)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
