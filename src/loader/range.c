#include "loader/range.h"

#include "base/memory.h"
#include "base/team.h"
#include "base/text.h"
#include "image/read.h"

#include <stdlib.h>
#include <string.h>

enum { QUICK_SAMPLE = 8, SAMPLE = 128 }; // images
enum { LEVELS = 256, FEW_LEVELS = 32, FEW_CHOSEN_LEVELS = 4, MOST_NARROWINGS = 2 };
static const double STRAY_SHARE = 2e-5; // of the pixels at each end, such as a sensor's dead ones

typedef struct {
    PixelRange values;
    bool is_deep, is_flat;
    double shares[LEVELS];
} Look;

typedef struct {
    const Index *index;
    int sample;
    PixelRange range;
    Look *looks;
} Job;

// A broken image is named when it is loaded.
static void look_at_image(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Look *look = memset(&job->looks[task], 0, sizeof *look);
    Path path = entry_path(job->index, &job->index->entries[(int64_t)task * job->index->size / job->sample]);
    Decoder decoder = {0};
    Image image;
    if (!has_jpeg_extension(path.text) && decoder_read(&decoder, path.text) &&
        decode_image(&decoder, decoder.file.bytes, decoder.file_size, &(DecodeTarget){3, .range = job->range},
                     &image) &&
        decoder.is_deep) {
        *look = (Look){decoder.values, true, .is_flat = decoder.is_flat};
        for (size_t i = 0, count = image_bytes(&image); i < count; i++)
            look->shares[image.pixels[i]] += 1 / (double)count;
    }
    decoder_free(&decoder);
}

// Decodes with `range`. Gives the levels from the darkest to the brightest, without strays, and all the values.
static bool look_at_sample(Job *job, PixelRange range, int levels[2], PixelRange *values) {
    job->range = range;
    team_run("measuring pixels", job->sample, look_at_image, job);
    double shares[LEVELS] = {0}, images = 0, below = 0;
    *values = (PixelRange){INFINITY, -INFINITY};
    for (const Look *look = job->looks; look < job->looks + job->sample; look++) {
        for (int i = 0; i < LEVELS; i++)
            shares[i] += look->shares[i];
        images += look->is_deep;
        if (look->is_deep)
            *values = (PixelRange){fminf(values->low, look->values.low), fmaxf(values->high, look->values.high)};
    }
    levels[0] = levels[1] = 0;
    for (int i = 0; i < LEVELS; i++) {
        levels[0] = below <= STRAY_SHARE * images ? i : levels[0];
        levels[1] = below < (1 - STRAY_SHARE) * images ? i + 1 : levels[1];
        below += shares[i];
    }
    return values->high > values->low && isfinite(values->high - values->low);
}

// Other images may reach a little further. The ends get few digits.
static PixelRange with_margin(PixelRange values) {
    double span = (double)values.high - values.low, unit = pow(10, floor(log10(span)) - 2);
    double low = floor((values.low - span / 32) / unit) * unit, high = ceil((values.high + span / 32) / unit) * unit;
    return (PixelRange){values.low >= 0 && low < 0 ? 0 : (float)low, (float)high};
}

static bool measure_sample(const Index *index, int sample, PixelRange *range, bool *is_flat) {
    Job job = {index, index->paths.count ? MIN(sample, index->size) : 0,
               .looks = allocate((size_t)sample, sizeof(Look))};
    int levels[2];
    PixelRange values;
    *range = (PixelRange){0}, *is_flat = false;
    if (job.looks && look_at_sample(&job, index->range, levels, &values)) {
        bool is_chosen = index->range.high > index->range.low;
        int own_levels = levels[1] - levels[0], flat_images = 0, deep_images = 0;
        for (const Look *look = job.looks; look < job.looks + job.sample; look++)
            flat_images += look->is_flat, deep_images += look->is_deep;
        *range = with_margin(values);
        for (int i = 0; look_at_sample(&job, *range, levels, &values) && i < MOST_NARROWINGS; i++) {
            float step = (range->high - range->low) / LEVELS;
            if (levels[1] - levels[0] >= FEW_LEVELS)
                break;
            *range = with_margin((PixelRange){range->low + step * levels[0], range->low + step * levels[1]});
        }
        *is_flat = own_levels < (is_chosen ? FEW_CHOSEN_LEVELS : FEW_LEVELS) && levels[1] - levels[0] >= FEW_LEVELS;
        *is_flat |= flat_images == deep_images;
    }
    bool ok = job.looks != NULL;
    free(job.looks);
    return ok;
}

// Most data sets have 8 bits, and cost only a quick look.
bool measure_range(const Index *index, PixelRange *range, bool *is_flat) {
    return measure_sample(index, QUICK_SAMPLE, range, is_flat) &&
           (range->high <= range->low || measure_sample(index, SAMPLE, range, is_flat));
}

bool check_range(const Index *index, const char *cfg) {
    PixelRange range;
    bool is_flat;
    if (!measure_sample(index, QUICK_SAMPLE, &range, &is_flat) || (is_flat && !measure_range(index, &range, &is_flat)))
        return false;
    return !is_flat || fail("%s: the images have 16 or 32 bits, and would come out flat; put this line into [net], in "
                            "place of any other pixel_range:\npixel_range=%.7g,%.7g",
                            cfg, (double)range.low, (double)range.high);
}
