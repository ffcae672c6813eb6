// On simulated models whose true scores are known, 95% intervals hold the truth 92% to 98% of the time.
#include "support/scratch.h"

#include "backends/math/random.h"
#include "eval/score.h"

#include <stdlib.h>

enum { TRIALS = 1000, MOST_CLASSES = 8, MOST_BOXES = 6, ALL_IMAGES = 60000 };
static const int SIZES[] = {30, 300};

static void assert_covers(int hits, const char *what, int images, double truth) {
    print_message("%s, %d images, truth %.3f: %.1f%%\n", what, images, truth, 100.0 * hits / TRIALS);
    assert_in_range(hits, 92 * TRIALS / 100, 98 * TRIALS / 100);
}

static bool holds(const double interval[2], double truth) {
    return interval[0] <= truth && truth <= interval[1];
}

static void accuracies_and_their_differences_are_covered(void **state) {
    (void)state;
    const double accuracies[] = {0.5, 0.7, 0.8, 0.9}, lost = 0.08, gained = 0.15;
    for (int size = 0; size < COUNT_OF(SIZES); size++)
        for (int i = 0; i <= COUNT_OF(accuracies); i++) {
            Random random = random_stream(1, RANDOM_SPLIT, (uint64_t)i);
            bool is_paired = i == COUNT_OF(accuracies);
            double truth = is_paired ? gained - lost : accuracies[i], interval[2];
            int hits = 0;
            for (int trial = 0; trial < TRIALS; trial++) {
                int low = 0, high = 0;
                for (int image = 0; image < SIZES[size]; image++) {
                    float draw = random_uniform(&random, 0, 1);
                    low += draw < (is_paired ? lost : truth);
                    high += draw > 1 - gained;
                }
                if (is_paired)
                    paired_share_interval(low, high, SIZES[size], interval);
                else
                    share_interval((double)low / SIZES[size], SIZES[size], interval);
                hits += holds(interval, truth);
            }
            assert_covers(hits, is_paired ? "difference in top-1" : "top-1", SIZES[size], truth);
        }
}

typedef struct {
    int classes;
    float skill;
} Detector;

// Some images are hard for all their objects. The first classes are the commonest.
static void add_image(Matches *matches, Detector detector, uint64_t seed, int image) {
    Random random = random_stream(seed, RANDOM_SPLIT, (uint64_t)image);
    float ease = detector.skill + random_uniform(&random, -0.25f, 0.25f);
    int boxes = (int)random_below(&random, MOST_BOXES + 1), false_boxes = (int)random_below(&random, MOST_BOXES + 1);
    for (int i = 0; i < boxes + false_boxes; i++) {
        int label = (int)((float)detector.classes * powf(random_uniform(&random, 0, 0.999f), 1.5f));
        float confidence = random_uniform(&random, 0, 1), luck = random_uniform(&random, 0, 1);
        Match *next = matches->items + matches->count;
        if (i < boxes)
            *next++ = (Match){label, .kind = MATCH_TRUTH, .image = image};
        if (i >= boxes || luck < ease + 0.2f)
            *next++ = (Match){label, i < boxes ? (ease + confidence) / 2.3f : confidence * luck * 0.8f,
                              .right = i < boxes ? 0x7FF : 0, .kind = MATCH_DETECTION, .image = image};
        matches->count = (size_t)(next - matches->items);
    }
}

static Jackknife simulate(Detector detector, uint64_t seed, int images, double interval[2]) {
    Matches matches = {calloc((size_t)images * 3 * MOST_BOXES, sizeof(Match)), 0, 0};
    MapOptions options = {.iou_threshold = 0.5};
    TrainerClassScore classes[MOST_CLASSES];
    assert_non_null(matches.items);
    for (int image = 0; image < images; image++)
        add_image(&matches, detector, seed, image);
    TrainerClassScore all = measure_map(&matches, &options, detector.classes, classes, NULL);
    Jackknife scores = jackknife_map(&matches, &options, detector.classes, images);
    assert_near(scores.whole, all.ap50, 1e-12);
    jackknife_interval(&scores, interval);
    free(matches.items);
    return scores;
}

static void maps_and_their_differences_are_covered(void **state) {
    (void)state;
    const Detector detectors[] = {{1, 0.3f}, {3, 0.55f}, {3, 0.9f}, {MOST_CLASSES, 0.6f}};
    for (const Detector *first = detectors; first < detectors + COUNT_OF(detectors); first++) {
        Detector second = {first->classes, first->skill - 0.1f};
        double interval[2], truth = simulate(*first, 0, ALL_IMAGES, interval).whole;
        double gain = simulate(second, 0, ALL_IMAGES, interval).whole - truth;
        for (int size = 0; size < COUNT_OF(SIZES); size++) {
            int hits = 0, paired_hits = 0;
            for (uint64_t trial = 1; trial <= TRIALS; trial++) {
                Jackknife other = simulate(second, trial, SIZES[size], interval);
                Jackknife own = simulate(*first, trial, SIZES[size], interval);
                hits += holds(interval, truth);
                paired_jackknife_interval(&own, &other, interval);
                paired_hits += holds(interval, gain);
            }
            assert_covers(hits, "mAP", SIZES[size], truth);
            assert_covers(paired_hits, "difference in mAP", SIZES[size], gain);
        }
    }
}

static void a_perfect_score_on_few_images_is_not_certain(void **state) {
    (void)state;
    double interval[2];
    jackknife_interval(&(Jackknife){1, 3, {1, 1, 1}, 10}, interval);
    assert_near(interval[0], 0.7225, 1e-4);
    assert_near(interval[1], 1, 0);
    jackknife_interval(&(Jackknife){0.5, 1, {0}, 4}, interval);
    assert_true(interval[0] == 0 && interval[1] == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accuracies_and_their_differences_are_covered),
        cmocka_unit_test(maps_and_their_differences_are_covered),
        cmocka_unit_test(a_perfect_score_on_few_images_is_not_certain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
