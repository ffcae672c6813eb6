#include "new/geometry.h"

#include "base/text.h"
#include "eval/anchors.h"

enum {
    SIZE_STEP = 32,
    SMALL_OBJECT_PIXELS = 16,
    LEAST_CLASSIFIER_SIDE = 96,
    LEAST_DETECTOR_SIDE = 160,
    MOST_DETECTOR_SIDE = 640,
    TILED_OBJECT_PIXELS = 20, // the size of the smallest objects, in a tile
    TILE_SIDE = 352
};
static const double MOST_ASPECT = 8;

static int rounded_side(double pixels) {
    return SIZE_STEP * (int)fmax(round(pixels / SIZE_STEP), 1);
}

ImageSize choose_size(const Network *network, const Survey *survey) {
    double aspect = fmin(fmax(survey->aspect, 1 / MOST_ASPECT), MOST_ASPECT), length = fmax(aspect, 1 / aspect);
    // Each of these sides is that of a square with the same area.
    double side = network->input.w, images_side = survey->short_side * sqrt(length);
    if (survey->detector) {
        side = fmin(fmax(side, SMALL_OBJECT_PIXELS / survey->small_box), MOST_DETECTOR_SIDE);
        side = fmin(side, fmax(images_side, LEAST_DETECTOR_SIDE));
    } else {
        // Pretrained layers expect large objects, so tiny images gain from being enlarged, but only so far.
        side = fmin(side, fmax(2 * images_side, LEAST_CLASSIFIER_SIDE));
    }
    return (ImageSize){rounded_side(side * sqrt(aspect)), rounded_side(side / sqrt(aspect))};
}

Tiling choose_tiling(const Survey *survey, bool may_tile, ImageSize *size) {
    double width = survey->short_side * fmax(survey->aspect, 1), height = width / survey->aspect,
           side = sqrt(width * height);
    double tile = fmax(TILE_SIDE * survey->tiny_box * side / TILED_OBJECT_PIXELS, TILE_SIDE); // never enlarged
    if (!may_tile || survey->small_box * MOST_DETECTOR_SIDE >= SMALL_OBJECT_PIXELS || side < 1.5 * MOST_DETECTOR_SIDE)
        return (Tiling){0, (int)fmin(fmax(width, 8), MAX_SIDE), (int)fmin(fmax(height, 8), MAX_SIDE), 0};
    *size = (ImageSize){TILE_SIDE, TILE_SIDE};
    tile = fmin(tile, MAX_SIDE);
    return (Tiling){(int)ceil(pow(side / tile, 2)), (int)tile, (int)tile,
                    (float)fmin(fmax(1.25 * survey->large_box * side / tile, 0.2), 0.5)};
}

void write_tiling(CfgEditor *editor, Tiling tiling) {
    const char *const keys[] = {"tiles", "tile_width", "tile_height", "tile_overlap"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        editor_remove(editor, 0, keys[i]);
    if (tiling.count)
        editor_append(editor, 0,
                      "\n# The images are seen in tiles, and have about this many.\ntiles=%d\ntile_overlap=%.2f",
                      tiling.count, (double)tiling.overlap);
    editor_append(editor, 0, "%s# One input covers this many pixels of an image%s.\ntile_width=%d\ntile_height=%d",
                  tiling.count ? "" : "\n", tiling.count ? "" : ". `predict --tile` keeps that scale", tiling.width,
                  tiling.height);
}

bool check_size(const Network *network, ImageSize size) {
    int stride = 1;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (layer->head && network->head_count > 1)
            stride = MAX(stride, network->input.w / layer->in.w);
    return (size.width % stride == 0 && size.height % stride == 0) ||
           fail("--size cannot be %dx%d: this detector needs multiples of %d", size.width, size.height, stride);
}

// The number of anchors that belong to finer grids than this head's.
static int first_anchor(const Network *network, const Layer *head) {
    int first = 0;
    for (const Layer *other = network->layers; other < network->layers + network->layer_count; other++)
        if (other->head && (other->in.w > head->in.w || (other->in.w == head->in.w && other < head)))
            first += other->head->mask_count;
    return first;
}

// A [region] has no mask, and measures its anchors in cells of its grid.
static void write_anchors(CfgEditor *editor, const Network *network, const Layer *layer, const Anchors *anchors,
                          int count) {
    const Head *head = layer->head;
    int first = first_anchor(network, layer), section = layer->index + 1;
    char sizes[24 * MAX_ANCHORS] = "", mask[4 * MAX_ANCHORS] = "";
    double unit = head->traits.sizes_in_cells ? (double)network->input.w / layer->in.w : 1;
    locale_t users = uselocale(plain_numbers());
    for (int i = head->kind == HEAD_REGION ? first : 0;
         i < (head->kind == HEAD_REGION ? first + head->mask_count : count); i++)
        append_text(sizes, sizeof sizes, "%s%.5g,%.5g", sizes[0] ? ", " : "",
                    fmax(roundf(anchors->sizes[i].w), 1) / unit, fmax(roundf(anchors->sizes[i].h), 1) / unit);
    uselocale(users);
    editor_set(editor, section, "anchors", "%s", sizes);
    if (head->kind == HEAD_REGION)
        return;
    for (int i = 0; i < head->mask_count; i++)
        append_text(mask, sizeof mask, "%s%d", i ? "," : "", first + i);
    editor_set(editor, section, "num", "%d", count);
    editor_set(editor, section, "mask", "%s", mask);
}

bool fit_anchors(CfgEditor *editor, const Network *network, const Survey *survey, ImageSize whole, uint64_t seed,
                 double *mean_iou) {
    const Layer *end = network->layers + network->layer_count;
    int count = 0;
    for (const Layer *layer = network->layers; layer < end; layer++)
        count += layer->head && !layer->head->traits.cell_is_anchor ? layer->head->mask_count : 0;
    *mean_iou = 0;
    if (count == 0 || count > MAX_ANCHORS || round(survey->image_boxes * survey->images) < count)
        return true;
    Anchors anchors;
    if (!find_split_anchors(survey->data->train, whole.width, whole.height, count, seed, &anchors))
        return false;
    for (const Layer *layer = network->layers; layer < end; layer++)
        if (layer->head)
            write_anchors(editor, network, layer, &anchors, count);
    *mean_iou = anchors.mean_iou;
    return true;
}
