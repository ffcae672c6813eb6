#include "eval/tiles.h"

#include "base/memory.h"
#include "base/team.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OF_ONE_TILE = 8192 };
static const float EDGE = 0.01f;    // A box that ends this near a tile's edge may have been cut there.
static const float FRAGMENT = 0.7f; // A cut box with this share inside a larger one is a part of that one.

// Tiles lie evenly along it, from one end to the other.
typedef struct {
    int length, tile, count;
} Axis;

static Axis axis_of(int length, int tile, float overlap) {
    return (Axis){length, tile,
                  length <= tile ? 1 : 1 + (int)ceilf((float)(length - tile) / ((float)tile * (1 - overlap)))};
}

static int start_of(Axis axis, int place) {
    return axis.count == 1 ? 0 : (int)((int64_t)(axis.length - axis.tile) * place / (axis.count - 1));
}

// A tile answers for the centres up to the middle of each overlap, and a little further, since two tiles never agree
// exactly. It also turns the side from a share of the tile into one of the image.
static bool is_own(Axis axis, int place, float *centre, float *size, bool *is_cut) {
    float shared = axis.count == 1 ? 0 : 1 - (float)start_of(axis, 1) / (float)axis.tile, margin = 0.4f * shared;
    bool has_before = place > 0, has_after = place + 1 < axis.count;
    bool is_inside = !(has_before && *centre < margin) && !(has_after && *centre > 1 - margin);
    *is_cut |= (has_before && *centre - *size / 2 < EDGE) || (has_after && *centre + *size / 2 > 1 - EDGE);
    *centre = ((float)start_of(axis, place) + *centre * (float)axis.tile) / (float)axis.length;
    *size *= (float)axis.tile / (float)axis.length;
    return is_inside && (axis.length >= axis.tile || *centre < 1);
}

typedef struct {
    Inference *inference;
    const Image *image;
    Axis x, y;
    int first; // of the batch
    float *pixels;
    Decoder decoders[MOST_TILES_AT_ONCE];
    Detections found, cut; // of one tile, and those of all that touch a seam
} Tiler;

// Beyond a small image, the tile is grey.
static bool load_tile(void *context, int slot, int worker) {
    (void)worker;
    Tiler *tiler = context;
    const InputShape *input = &tiler->inference->input;
    const Image *image = tiler->image;
    Decoder *decoder = &tiler->decoders[slot];
    Image tile = {tiler->x.tile, tiler->y.tile, image->channels, NULL};
    int left = start_of(tiler->x, (tiler->first + slot) % tiler->x.count),
        top = start_of(tiler->y, (tiler->first + slot) / tiler->x.count);
    if (!decoder_reserve(decoder, &decoder->file, image_bytes(&tile)))
        return false;
    tile.pixels = memset(decoder->file.bytes, (int)(255 * LETTERBOX_GREY), image_bytes(&tile));
    for (int row = 0; row < MIN(tile.height, image->height); row++)
        memcpy(pixel_at(&tile, 0, row), pixel_at(image, left, top + row),
               (size_t)MIN(tile.width, image->width) * (size_t)tile.channels);
    return fit_image(decoder, &tile, input,
                     tiler->pixels + (size_t)slot * input->width * input->height * input->channels);
}

static const Head *last_head(const Tiler *tiler) {
    return network_last_head(tiler->inference->runner.engine->network)->head;
}

// A list that has grown too long keeps its most confident half.
static bool append(const Tiler *tiler, Detections *list, Detection detection, float nms) {
    if (list->most > 0 && list->count >= list->most) {
        if (!detections_suppress(list, last_head(tiler), nms))
            return false;
        list->count = MIN(list->count, list->most / 2);
    }
    if (!RESERVE(list->items, list->capacity, list->count + 1))
        return false;
    list->items[list->count++] = detection;
    return true;
}

static bool take_tile(Tiler *tiler, int slot, float threshold, float nms, Detections *whole) {
    int column = (tiler->first + slot) % tiler->x.count, row = (tiler->first + slot) / tiler->x.count;
    bool ok = inference_detections(tiler->inference, slot, (ImageSize){tiler->x.tile, tiler->y.tile}, threshold, nms,
                                   &tiler->found);
    for (size_t i = 0; ok && i < tiler->found.count; i++) {
        Detection one = tiler->found.items[i];
        bool is_cut = false;
        if (is_own(tiler->x, column, &one.box.x, &one.box.w, &is_cut) &&
            is_own(tiler->y, row, &one.box.y, &one.box.h, &is_cut))
            ok = append(tiler, is_cut ? &tiler->cut : whole, one, nms);
    }
    return ok;
}

static bool is_part_of(const Detection *part, const Detections *list) {
    float area = part->box.w * part->box.h;
    for (size_t i = 0; i < list->count && 2 * list->items[i].confidence >= part->confidence; i++) {
        const Detection *other = &list->items[i];
        if (other->label == part->label && other->box.w * other->box.h > area &&
            box_intersection(other->box, part->box) > FRAGMENT * area)
            return true;
    }
    return false;
}

// Only an object that is larger than the overlap leaves cut boxes. Suppression also sorts the lists.
static bool join_seams(Tiler *tiler, float nms, Detections *whole) {
    Detections *cut = &tiler->cut, *kept = &tiler->found;
    bool ok = detections_suppress(whole, last_head(tiler), nms) && detections_suppress(cut, last_head(tiler), nms);
    kept->count = 0;
    for (size_t i = 0; ok && i < cut->count; i++)
        if (!is_part_of(&cut->items[i], whole) && !is_part_of(&cut->items[i], cut))
            ok = append(tiler, kept, cut->items[i], nms);
    for (size_t i = 0; ok && i < kept->count; i++)
        ok = append(tiler, whole, kept->items[i], nms);
    return ok && detections_suppress(whole, last_head(tiler), nms);
}

size_t tiles_bytes(const InputShape *input) {
    size_t tile = image_bytes(&(Image){input->tiling.width, input->tiling.height, input->channels, NULL});
    return input->tiling.count ? (size_t)MOST_TILES_AT_ONCE * 2 * tile + 2 * detections_bytes(MOST_OF_ONE_TILE) : 0;
}

Outcome detect_in_tiles(Inference *inference, const Image *image, float threshold, float nms, Detections *detections) {
    Tiling tiling = inference->input.tiling;
    Tiler tiler = {inference,
                   image,
                   axis_of(image->width, tiling.width, tiling.overlap),
                   axis_of(image->height, tiling.height, tiling.overlap),
                   .found.most = MOST_OF_ONE_TILE,
                   .cut.most = MOST_OF_ONE_TILE};
    int64_t count = (int64_t)tiler.x.count * tiler.y.count;
    int batch = MIN(inference->runner.plan.batch, MOST_TILES_AT_ONCE);
    if (count > MOST_TILES)
        return fail("an image of %dx%d needs more than the limit of %d tiles; raise tile_width and tile_height",
                    image->width, image->height, MOST_TILES);
    Outcome outcome = OUTCOME_DONE;
    detections->count = 0;
    for (; outcome == OUTCOME_DONE && tiler.first < count; tiler.first += batch) {
        Batch lent;
        int tiles = (int)MIN(batch, count - tiler.first);
        bool ok = runner_borrow_batch(&inference->runner, &lent);
        tiler.pixels = ok ? lent.floats : NULL;
        outcome = ok && team_try("tiles", tiles, load_tile, &tiler) ? inference_run(inference) : OUTCOME_FAILED;
        for (int slot = 0; outcome == OUTCOME_DONE && slot < tiles; slot++)
            outcome = take_tile(&tiler, slot, threshold, nms, detections) ? OUTCOME_DONE : OUTCOME_FAILED;
    }
    if (outcome == OUTCOME_DONE && !join_seams(&tiler, nms, detections))
        outcome = OUTCOME_FAILED;
    for (int i = 0; i < MOST_TILES_AT_ONCE; i++)
        decoder_free(&tiler.decoders[i]);
    free(tiler.found.items);
    free(tiler.cut.items);
    return outcome;
}
