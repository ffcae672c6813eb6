#include "eval/anchors.h"

#include "backends/math/box.h"
#include "backends/math/random.h"
#include "base/memory.h"
#include "base/team.h"

#include <stdlib.h>

enum { STARTS = 8, MAX_ROUNDS = 300 };

typedef struct {
    const BoxSize *boxes;
    size_t box_count;
    int anchor_count;
    uint64_t seed;
    Anchors results[STARTS];
} Search;

static float best_iou(BoxSize box, const BoxSize *anchors, int count, int *nearest) {
    float best = 0;
    *nearest = 0;
    for (int i = 0; i < count; i++) {
        float iou = shape_iou(box.w, box.h, anchors[i].w, anchors[i].h);
        if (iou > best) {
            best = iou;
            *nearest = i;
        }
    }
    return best;
}

// k-means++: a box is drawn with a chance proportional to its squared distance from the anchors so far.
static BoxSize draw_anchor(const Search *search, const BoxSize *anchors, int count, Random *random) {
    BoxSize drawn = search->boxes[0];
    double total = 0;
    for (size_t i = 0; i < search->box_count; i++) {
        int nearest;
        double distance = 1 - best_iou(search->boxes[i], anchors, count, &nearest);
        total += distance * distance;
        if (random_uniform(random, 0, 1) * total < distance * distance)
            drawn = search->boxes[i];
    }
    return drawn;
}

// Scores the anchors, and puts in `means` the mean of the boxes nearest to each. False once that moves none.
static bool cluster(const Search *search, Anchors *anchors, BoxSize *means) {
    struct {
        double w, h, count;
    } sums[MAX_ANCHORS] = {{0}};
    double iou_sum = 0;
    for (size_t i = 0; i < search->box_count; i++) {
        int nearest;
        iou_sum += best_iou(search->boxes[i], anchors->sizes, search->anchor_count, &nearest);
        sums[nearest].w += search->boxes[i].w;
        sums[nearest].h += search->boxes[i].h;
        sums[nearest].count++;
    }
    anchors->mean_iou = iou_sum / (double)search->box_count;
    bool moved = false;
    for (int i = 0; i < search->anchor_count; i++) {
        means[i] = anchors->sizes[i];
        if (sums[i].count > 0)
            means[i] = (BoxSize){(float)(sums[i].w / sums[i].count), (float)(sums[i].h / sums[i].count)};
        moved |= shape_iou(means[i].w, means[i].h, anchors->sizes[i].w, anchors->sizes[i].h) < 0.9999f;
    }
    return moved;
}

static void search_from_start(void *context, int task, int worker) {
    (void)worker;
    Search *search = context;
    Random random = random_stream(search->seed, RANDOM_ANCHORS, (uint64_t)task);
    Anchors *anchors = &search->results[task], next = {0};
    for (int i = 0; i < search->anchor_count; i++)
        next.sizes[i] = draw_anchor(search, next.sizes, i, &random);
    bool moved = true;
    for (int round = 0; round < MAX_ROUNDS && moved; round++) {
        *anchors = next;
        moved = cluster(search, anchors, next.sizes);
    }
}

static int by_area(const void *left, const void *right) {
    const BoxSize *a = left, *b = right;
    float difference = a->w * a->h != b->w * b->h ? a->w * a->h - b->w * b->h : a->w - b->w;
    return (difference > 0) - (difference < 0);
}

bool find_anchors(const BoxSize *boxes, size_t box_count, int anchor_count, uint64_t seed, Anchors *anchors) {
    if (anchor_count < 1 || anchor_count > MAX_ANCHORS)
        return fail("cannot find %d anchors: ask for 1 to %d", anchor_count, MAX_ANCHORS);
    if (box_count < (size_t)anchor_count)
        return fail("cannot find %d anchors from %zu boxes: label more images, or ask for fewer anchors", anchor_count,
                    box_count);
    Search search = {.boxes = boxes, .box_count = box_count, .anchor_count = anchor_count, .seed = seed};
    team_run("anchors", STARTS, search_from_start, &search);
    *anchors = search.results[0];
    for (int i = 1; i < STARTS; i++)
        if (search.results[i].mean_iou > anchors->mean_iou)
            *anchors = search.results[i];
    qsort(anchors->sizes, (size_t)anchor_count, sizeof *anchors->sizes, by_area);
    return true;
}

bool find_split_anchors(const Split *split, int width, int height, int anchor_count, uint64_t seed, Anchors *anchors) {
    BoxSize *boxes = NULL;
    size_t box_count = 0, capacity = 0;
    bool ok = true;
    for (int image = 0, truth_count; ok && image < split_size(split); image++) {
        const Truth *truths = split_truths(split, image, &truth_count);
        ok = RESERVE(boxes, capacity, box_count + (size_t)truth_count);
        for (int i = 0; ok && i < truth_count; i++)
            boxes[box_count++] = (BoxSize){truths[i].box.w * (float)width, truths[i].box.h * (float)height};
    }
    ok = ok && find_anchors(boxes, box_count, anchor_count, seed, anchors);
    anchors->box_count = box_count;
    free(boxes);
    return ok;
}

// In pixels of the network. Returns how many the heads use.
static int used_anchors(const Network *network, BoxSize sizes[MAX_ANCHORS], Section **section) {
    int count = 0;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        for (int i = 0;
             layer->head && !layer->head->traits.cell_is_anchor && i < layer->head->mask_count && count < MAX_ANCHORS;
             i++) {
            const float *anchor = layer->head->anchors[layer->head->mask[i]];
            bool cells = layer->head->traits.sizes_in_cells;
            sizes[count++] = (BoxSize){anchor[0] * (cells ? (float)network->input.w / (float)layer->in.w : 1),
                                       anchor[1] * (cells ? (float)network->input.h / (float)layer->in.h : 1)};
            *section = layer->section;
        }
    return count;
}

static double mean_fit(const Split *split, Shape input, const BoxSize *sizes, int count) {
    double sum = 0;
    int64_t boxes = 0;
    for (int image = 0, truth_count; image < split->size; image++) {
        const Truth *truths = split_truths(split, image, &truth_count);
        for (const Truth *truth = truths; truth < truths + truth_count; truth++, boxes++) {
            float best = 0;
            for (int i = 0; i < count; i++)
                best = fmaxf(best, shape_iou(sizes[i].w, sizes[i].h, truth->box.w * (float)input.w,
                                             truth->box.h * (float)input.h));
            sum += best;
        }
    }
    return sum / (double)boxes;
}

static const double GOOD_FIT = 0.6;

bool anchors_suit(const Network *network, const Split *split, ImageSize whole) {
    BoxSize sizes[MAX_ANCHORS];
    int count = used_anchors(network, sizes, &(Section *){NULL});
    return count == 0 || mean_fit(split, (Shape){.h = whole.height, .w = whole.width}, sizes, count) >= GOOD_FIT;
}

void warn_of_small_boxes(const Split *split, ImageSize whole) {
    enum { TINY_PIXELS = 4, SMALL_PIXELS = 8 }; // for a tenth of the boxes, and for half of them
    int64_t tiny = 0, small = 0, boxes = 0;
    for (int image = 0, count; image < split->size; image++, boxes += count) {
        const Truth *truths = split_truths(split, image, &count);
        for (int i = 0; i < count; i++) {
            float side = sqrtf(truths[i].box.w * (float)whole.width * truths[i].box.h * (float)whole.height);
            tiny += side < TINY_PIXELS, small += side < SMALL_PIXELS;
        }
    }
    if (10 * tiny > boxes || 2 * small > boxes)
        warn("%s: %lld of the %lld boxes are too small to learn well, with under %d pixels on a side in the network's "
             "input; use a larger input. Without --size and --from, `trainer new` chooses the size and tiles",
             split->source, (long long)small, (long long)boxes, SMALL_PIXELS);
}

void warn_of_poor_anchors(const Network *network, const Split *split, uint64_t seed) {
    static const double LEAST_GAIN = 0.15,
                        LARGEST_SHARE = 1.25; // Darknet's own reach 1.1 of the input.
    BoxSize sizes[MAX_ANCHORS];
    Section *section = NULL;
    Shape input = network->input;
    int count = used_anchors(network, sizes, &section), large = 0;
    for (int i = 0; i < count; i++)
        large += sizes[i].w > LARGEST_SHARE * input.w || sizes[i].h > LARGEST_SHARE * input.h;
    char fix[256];
    snprintf(fix, sizeof fix,
             "`trainer detector calc_anchors DATA -num_of_clusters %d -width %d -height %d` finds better ones", count,
             input.w, input.h);
    if (large > 0)
        section_warn(section, "anchors", "%d of the %d anchors are larger than the network's input of %dx%d; %s", large,
                     count, input.w, input.h, fix);
    double fit = count > 0 ? mean_fit(split, input, sizes, count) : NAN;
    Anchors best;
    if (fit < GOOD_FIT &&
        (!find_split_anchors(split, input.w, input.h, count, seed, &best) || best.mean_iou - fit > LEAST_GAIN))
        section_warn(section, "anchors",
                     "the anchors do not suit the training boxes: their mean overlap (IoU) is only %.2f; %s", fit, fix);
}
