#include "eval/detections.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

// A yolo input at or below this cannot give a probability above `probability`. It errs low, since it only saves
// exponentials: what passes is tested again.
static float input_floor(const Head *head, float probability) {
    if (head->kind == HEAD_REGION)
        return -INFINITY;
    probability *= 0.999f;
    if (head->new_coords)
        return probability;
    return probability <= 0 ? -INFINITY : probability >= 1 ? INFINITY : logf(probability / (1 - probability));
}

static bool is_full(const Detections *detections) {
    return detections->most > 0 && detections->count >= detections->most;
}

// A full list is a heap, with its least confident candidate first.
static void sift_down(Detections *detections, size_t place, Detection item) {
    Detection *items = detections->items;
    for (size_t child; (child = 2 * place + 1) < detections->count; place = child) {
        child += child + 1 < detections->count && items[child + 1].confidence < items[child].confidence;
        if (items[child].confidence >= item.confidence)
            break;
        items[place] = items[child];
    }
    items[place] = item;
}

static bool add_candidate(Detections *detections, Detection candidate) {
    if (is_full(detections)) {
        if (candidate.confidence > detections->items[0].confidence)
            sift_down(detections, 0, candidate);
        return true;
    }
    if (!RESERVE(detections->items, detections->capacity, detections->count + 1))
        return false;
    detections->items[detections->count++] = candidate;
    for (size_t place = is_full(detections) ? detections->count / 2 : 0; place-- > 0;)
        sift_down(detections, place, detections->items[place]);
    return true;
}

static bool add_slot(Detections *detections, const HeadInput *input, int cell, int slot, float threshold) {
    const Head *head = input->head;
    const float *values = slot_values(input, cell, slot);
    float objectness = head_logistic(head, values[SLOT_OBJECTNESS]);
    if (is_full(detections))
        threshold = detections->items[0].confidence;
    // Only a region without softmax can have a "probability" above 1.
    if (!(objectness > threshold) && (head->kind != HEAD_REGION || head->softmax))
        return true;
    Box box = decode_box(input, cell, slot);
    if (!isfinite(box.x + box.y + box.w * box.h))
        return true;
    ClassScale scale = class_scale_of(head, values);
    float least = input_floor(head, threshold / objectness);
    for (int label = 0; label < head->classes; label++) {
        if (values[SLOT_CLASSES + label] <= least)
            continue;
        float confidence = objectness * class_probability(head, values, scale, label);
        if (confidence > threshold && !add_candidate(detections, (Detection){box, label, confidence}))
            return false;
    }
    return true;
}

bool detections_add_head(Detections *detections, const HeadInput *input, float threshold) {
    float least = input_floor(input->head, threshold);
    for (int cell = 0; cell < input->height * input->width; cell++)
        for (int slot = 0; slot < input->head->mask_count; slot++)
            if (slot_values(input, cell, slot)[SLOT_OBJECTNESS] > least &&
                !add_slot(detections, input, cell, slot, threshold))
                return false;
    return true;
}

static int by_confidence(const void *left, const void *right) {
    const Detection *a = left, *b = right;
    if (a->confidence != b->confidence)
        return a->confidence > b->confidence ? -1 : 1;
    const float first[] = {(float)a->label, a->box.y, a->box.x, a->box.h, a->box.w};
    const float second[] = {(float)b->label, b->box.y, b->box.x, b->box.h, b->box.w};
    for (int i = 0; i < COUNT_OF(first); i++)
        if (first[i] != second[i])
            return first[i] < second[i] ? -1 : 1;
    return 0;
}

static int by_class(const void *left, const void *right) {
    const Detection *a = left, *b = right;
    return a->label != b->label ? a->label - b->label : by_confidence(left, right);
}

static bool overlaps(const Head *head, Box a, Box b, float threshold) {
    float iou = box_iou(a, b);
    if (iou <= threshold || !nms_uses_distance(head))
        return iou > threshold;
    return iou - powf(centre_separation(a, b), nms_exponent(head)) > threshold;
}

// The kept boxes of one class, filed by their centres. A young network makes nearly every slot a candidate, and
// comparing all pairs would then take longer than the training between two validations.
enum { MAX_GRID_SIDE = 48 };

static const float VOTING_IOU = 0.6f;

// A kept box's place in the grid, and the sums of those that vote for it.
typedef struct {
    int older; // the next in its square
    float weight;
    Box sum;
} Filed;

typedef struct {
    float iou; // above which a box is suppressed
    int side;
    int newest[MAX_GRID_SIDE * MAX_GRID_SIDE]; // in each square; -1 for none
    Filed *filed;
    Detection *kept;
} Grid;

static int square_of(const Grid *grid, float place) {
    return (int)greater(0, lesser(place * (float)grid->side, (float)grid->side - 1));
}

// The most confident kept box that suppresses this one, or -1. Without voting, any one will do.
static int suppressor_of(const Grid *grid, const Head *head, Box box) {
    // An IoU above t keeps two centres within (1 - t) / 2t of either box's side. The rest is room for rounding.
    float reach = 1.01f * (1 - grid->iou) / greater(2 * grid->iou, 1e-20f);
    int left = square_of(grid, box.x - reach * box.w), right = square_of(grid, box.x + reach * box.w);
    int top = square_of(grid, box.y - reach * box.h), bottom = square_of(grid, box.y + reach * box.h);
    int found = -1;
    for (int row = top; row <= bottom; row++)
        for (int column = left; column <= right; column++)
            for (int i = grid->newest[row * grid->side + column]; i >= 0; i = grid->filed[i].older)
                if ((found < 0 || i < found) && overlaps(head, grid->kept[i].box, box, grid->iou)) {
                    if (head->nms_kind != NMS_VOTING)
                        return i;
                    found = i;
                }
    return found;
}

static void add_vote(Filed *filed, Detection voter) {
    float weight = voter.confidence;
    filed->weight += weight;
    filed->sum = (Box){filed->sum.x + weight * voter.box.x, filed->sum.y + weight * voter.box.y,
                       filed->sum.w + weight * voter.box.w, filed->sum.h + weight * voter.box.h};
}

// Copies the survivors among one class's candidates to grid->kept, which may overlap them, and returns their count.
static int suppress_class(Grid *grid, const Head *head, const Detection *candidates, int count) {
    grid->side = MIN(MAX_GRID_SIDE, 1 + (int)sqrtf((float)count / 8));
    for (int i = 0; i < grid->side * grid->side; i++)
        grid->newest[i] = -1;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        Box box = candidates[i].box;
        int winner = suppressor_of(grid, head, box);
        if (head->nms_kind == NMS_VOTING && winner >= 0 && candidates[i].confidence > EVALUATION_THRESHOLD &&
            box_iou(box, grid->kept[winner].box) > VOTING_IOU)
            add_vote(&grid->filed[winner], candidates[i]);
        if (winner >= 0)
            continue;
        int *newest = &grid->newest[square_of(grid, box.y) * grid->side + square_of(grid, box.x)];
        grid->filed[kept] = (Filed){.older = *newest};
        add_vote(&grid->filed[kept], candidates[i]);
        *newest = kept;
        grid->kept[kept++] = candidates[i];
    }
    for (int i = 0; head->nms_kind == NMS_VOTING && i < kept; i++) {
        Filed votes = grid->filed[i];
        if (votes.weight > 0)
            grid->kept[i].box = (Box){votes.sum.x / votes.weight, votes.sum.y / votes.weight,
                                      votes.sum.w / votes.weight, votes.sum.h / votes.weight};
    }
    return kept;
}

bool detections_suppress(Detections *detections, const Head *head, float iou) {
    if (detections->count == 0)
        return true;
    Detection *items = detections->items;
    Grid grid = {.iou = iou, .filed = allocate(detections->count, sizeof *grid.filed), .kept = items};
    if (!grid.filed)
        return false;
    qsort(items, detections->count, sizeof *items, by_class);
    for (size_t start = 0, end = 0; start < detections->count; start = end) {
        while (end < detections->count && items[end].label == items[start].label)
            end++;
        grid.kept += suppress_class(&grid, head, items + start, (int)(end - start));
    }
    free(grid.filed);
    detections->count = (size_t)(grid.kept - items);
    qsort(items, detections->count, sizeof *items, by_confidence);
    return true;
}

// The list may have grown to twice its need, and qsort() takes a copy.
size_t detections_bytes(size_t most) {
    return most * (3 * sizeof(Detection) + sizeof(Filed));
}
