#include "dataset/copies.h"

#include "base/checksum.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/team.h"
#include "image/filter.h"
#include "image/read.h"
#include "image/write.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { IMAGES_PER_TASK = 16, MOST_TINT = 10, DETAIL_SIDE = 40, DETAIL_BYTES = 3 * DETAIL_SIDE * DETAIL_SIDE };
// Thumbnails meet when they lie on the same sides of PLANES random planes, in any of ROUNDS tries.
enum { PLANES = 20, ROUNDS = 16, WINDOW = 16, NEAREST = 6, LEAST_CROWD = 10 };
static const double LEAST_CONTRAST = 2; // A flatter picture has nothing to know it by.

static void store_row(void *bytes, int row, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)bytes)[(size_t)row * count + i] = (uint8_t)(values[i] + 0.5f);
}

// Of the file that the decoder has read. A smaller decoding would shift the picture by a part of a cell.
static bool shrink_file(Decoder *decoder, int side, int channels, PixelRange range, uint8_t *bytes) {
    DecodeTarget target = {channels, MAX(8 * side, 96), MAX(8 * side, 96), .range = range};
    Image image;
    return decode_image(decoder, decoder->file.bytes, decoder->file_size, &target, &image) &&
           filter_image(decoder, &image, (Resizing){side, side, .columns = side, .rows = side}, store_row, bytes);
}

typedef struct {
    double contrast, mean_gap, widest_gap; // The first two are roots of mean squares.
} Difference;

static Difference difference_of(const uint8_t *first, const uint8_t *second, int count) {
    int sum = 0, squares = 0, gaps = 0, widest = 0;
#pragma omp simd reduction(+ : sum, squares, gaps) reduction(max : widest)
    for (int i = 0; i < count; i++) {
        int gap = abs(first[i] - second[i]);
        sum += first[i];
        squares += first[i] * first[i];
        gaps += gap * gap;
        widest = MAX(widest, gap);
    }
    double mean = (double)sum / count;
    return (Difference){sqrt(fmax((double)squares / count - mean * mean, 0)), sqrt((double)gaps / count), widest};
}

// Resizing and compression leave small differences everywhere. An object that has moved leaves a large one somewhere.
static bool is_alike(Difference difference, double share) {
    return difference.mean_gap <= 0.7 + share * (6 + difference.contrast) &&
           difference.widest_gap <= 4 + 10 * difference.mean_gap;
}

static bool compare_files(Decoder *decoder, const char *const paths[2], PixelRange range) {
    int side = DETAIL_SIDE;
    StoredImage stored;
    for (int i = 0; i < 2; i++)
        if (read_image_header(decoder, paths[i], &(DecodeTarget){.channels = 1}, &stored)) {
            int shorter = MIN(stored.image.width, stored.image.height);
            side = MIN(side, MAX(shorter / 4, MIN(shorter / 2 + 1, 2 * THUMBNAIL_SIDE)));
        }
    uint8_t details[2][DETAIL_BYTES];
    bool ok = true;
    for (int i = 0; ok && i < 2; i++) {
        ok = decoder_read(decoder, paths[i]) && shrink_file(decoder, side, 3, range, details[i]);
        decoder_release(decoder);
    }
    // JPEG keeps little of the colours' detail, so only their means are compared.
    int tints[3] = {0};
    for (int i = 0; ok && i < 2; i++)
        for (int pixel = 0; pixel < side * side; pixel++) {
            const uint8_t *colour = &details[i][3 * (size_t)pixel];
            for (int channel = 0; channel < 3; channel++)
                tints[channel] += i ? colour[channel] : -colour[channel];
            details[i][pixel] = grey_of(colour);
        }
    return ok && MAX(MAX(abs(tints[0]), abs(tints[1])), abs(tints[2])) <= MOST_TINT * side * side &&
           is_alike(difference_of(details[0], details[1], side * side), 0.12);
}

bool same_picture(const char *first, const char *second, PixelRange range) {
    Decoder decoder = {0};
    bool same = compare_files(&decoder, (const char *[]){first, second}, range);
    decoder_free(&decoder);
    return same;
}

typedef struct {
    const Index *index;
    Picture *items;
    Decoder *decoders;
    // Identifying.
    const Side *sides;
    const Pictures *known;
    Map by_hash; // the known pictures, by stamp and by content
    const atomic_bool *stop;
    // Comparing.
    int (*nearest)[NEAREST]; // for each picture, later ones with a like thumbnail, each plus 1
} Search;

static bool on_images(Search *search, const char *name, int count, FallibleTask *task) {
    search->decoders = allocate((size_t)team_size(), sizeof(Decoder));
    bool ok = search->decoders && team_try_each(name, count, IMAGES_PER_TASK, task, search);
    for (int i = 0; search->decoders && i < team_size(); i++)
        decoder_free(&search->decoders[i]);
    free(search->decoders);
    return ok;
}

static bool recall(const Search *search, uint64_t hash, Picture *picture) {
    int known = map_get(&search->by_hash, hash);
    if (known >= 0) {
        picture->content = search->known->items[known].content;
        memcpy(picture->thumbnail, search->known->items[known].thumbnail, THUMBNAIL_BYTES);
    }
    return known >= 0;
}

static uint64_t content_of(const uint8_t *bytes, size_t size) {
    return hash_number((uint64_t)checksum_add(0, bytes, size) << 32 | adler32(1, bytes, (uInt)size), size);
}

// A file that cannot be read is known by its place alone.
static bool identify_entry(void *context, int place, int worker) {
    const Search *search = context;
    const Entry *entry = &search->index->entries[place];
    const Idx *idx = entry_idx(search->index, entry);
    Picture *picture = &search->items[place];
    Decoder *decoder = &search->decoders[worker];
    Path path = entry_path(search->index, entry);
    const char *name = path_name(path.text), *variant = strstr(name, ".rf.");
    struct stat status;
    *picture = (Picture){hash_text(entry->side, idx ? name : path.text + entry->root), .side = SIDE_NONE};
    picture->content = picture->place;
    if (search->stop && *search->stop)
        return fail("stopped while the images were being identified; the same command starts again");
    if (search->sides && search->sides[place] == SIDE_NONE)
        return true;
    if (variant) // Photographs of different classes may well have had one name.
        picture->variant = hash_bytes(
            search->index->detector || !entry->objects ? 0 : (uint64_t)search->index->truths[entry->first_truth].label,
            name, (size_t)(variant - name));
    if (idx && decoder_reserve(decoder, &decoder->file, idx->item_bytes) &&
        idx_read(idx, entry->image, 1, decoder->file.bytes))
        picture->content = content_of(decoder->file.bytes, idx->item_bytes);
    if (idx || stat(path.text, &status) != 0 || status.st_size == 0)
        return true;
    uint64_t stamp =
        hash_number(hash_number(hash_number(picture->place, (uint64_t)status.st_size), (uint64_t)status.st_mtim.tv_sec),
                    (uint64_t)status.st_mtim.tv_nsec);
    bool has_drawing = false;
    if (recall(search, stamp, picture)) {
        picture->stamp = stamp;
    } else if (decoder_read(decoder, path.text)) {
        picture->stamp = stamp;
        picture->content = content_of(decoder->file.bytes, decoder->file_size);
        has_drawing = is_painted(decoder->file.bytes, decoder->file_size);
        if (!recall(search, picture->content, picture))
            (void)shrink_file(decoder, THUMBNAIL_SIDE, 1, search->index->range, picture->thumbnail); // or it stays flat
    }
    decoder_release(decoder);
    return !has_drawing || lasting_failure() ||
           fail("%s: trainer has painted its answers on this picture, so a network would learn the paint; move such "
                "pictures out of the data, and use the originals. `trainer predict --labels` makes labels for those",
                path.text);
}

bool identify(const Index *index, const Side *sides, const Pictures *known, const atomic_bool *stop,
              Pictures *pictures) {
    bool ok = RESERVE(pictures->items, pictures->capacity, (size_t)index->size);
    Search search = {index, pictures->items, .sides = sides, .known = known, .stop = stop};
    for (int i = 0; ok && i < (int)known->count; i++)
        ok = !known->items[i].stamp || // It has no thumbnail.
             (map_put(&search.by_hash, known->items[i].stamp, i) &&
              map_put(&search.by_hash, known->items[i].content, i));
    ok = ok && on_images(&search, "identifying images", index->size, identify_entry);
    pictures->count = ok ? (size_t)index->size : 0;
    map_free(&search.by_hash);
    return ok;
}

static int group_of(int *groups, int picture) {
    while (groups[picture] != picture)
        picture = groups[picture] = groups[groups[picture]];
    return picture;
}

static void join(int *groups, int first, int second) {
    first = group_of(groups, first);
    second = group_of(groups, second);
    groups[MAX(first, second)] = MIN(first, second);
}

static double gap_between(const Picture *items, int first, int second) {
    return difference_of(items[first].thumbnail, items[second].thumbnail, THUMBNAIL_BYTES).mean_gap;
}

static void offer(const Search *search, int first, int second) {
    const Picture *items = search->items;
    int own = MIN(first, second), other = MAX(first, second), *nearest = search->nearest[own], worst = 0;
    if (items[own].is_gone || (items[own].is_settled && items[other].is_settled))
        return;
    // A picture that is gone cannot be compared in detail, so its thumbnail must be closer.
    Difference difference = difference_of(items[own].thumbnail, items[other].thumbnail, THUMBNAIL_BYTES);
    if (!is_alike(difference, items[other].is_gone ? 0.02 : 0.13))
        return;
    double widest = 0;
    for (int i = 0; i < NEAREST; i++) {
        double gap = nearest[i] ? gap_between(items, own, nearest[i] - 1) : INFINITY;
        if (nearest[i] == other + 1)
            return;
        if (gap > widest)
            widest = gap, worst = i;
    }
    if (difference.mean_gap < widest)
        nearest[worst] = other + 1;
}

static int by_value(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

// Each key ends in the number of its picture. Before that come its sides of the planes, and then its brightness.
static void find_near(const Search *search, const int *members, uint64_t *keys, size_t count, int round) {
    int16_t planes[PLANES][THUMBNAIL_BYTES];
    for (int i = 0; i < PLANES * THUMBNAIL_BYTES; i++)
        planes[i / THUMBNAIL_BYTES][i % THUMBNAIL_BYTES] =
            (int16_t)((int)((hash_number(hash_number((uint64_t)round, 0), (uint64_t)i) + 128) & 255) - 128);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *thumbnail = search->items[members[i]].thumbnail;
        int sum = 0;
        int16_t centred[THUMBNAIL_BYTES];
        uint64_t sides = 0;
        for (int j = 0; j < THUMBNAIL_BYTES; j++)
            sum += thumbnail[j];
        for (int j = 0; j < THUMBNAIL_BYTES; j++)
            centred[j] = (int16_t)(THUMBNAIL_BYTES * thumbnail[j] - sum);
        for (int plane = 0; plane < PLANES; plane++) {
            int product = 0;
#pragma omp simd reduction(+ : product)
            for (int j = 0; j < THUMBNAIL_BYTES; j++)
                product += centred[j] * planes[plane][j];
            sides = 2 * sides + (product > 0);
        }
        keys[i] = (sides << (32 - PLANES) | (uint64_t)sum >> (PLANES - 18)) << 32 | (uint32_t)members[i];
    }
    qsort(keys, count, sizeof *keys, by_value);
    for (size_t i = 0; i < count; i++) {
        const Picture *ahead = &search->items[(uint32_t)keys[MIN(i + WINDOW, count - 1)]];
        __builtin_prefetch(ahead->thumbnail); // A million pictures are far more than the caches hold.
        __builtin_prefetch(&ahead->side);
        for (size_t j = i + 1; j < MIN(count, i + 1 + WINDOW) && (keys[i] ^ keys[j]) >> (64 - PLANES) == 0; j++)
            offer(search, (int)(uint32_t)keys[i], (int)(uint32_t)keys[j]);
    }
}

// Where many thumbnails are alike, as those of a fixed camera are, one that is gone proves nothing.
static bool confirm(void *context, int own, int worker) {
    const Search *search = context;
    const Index *index = search->index;
    int *nearest = search->nearest[own];
    bool is_crowded = nearest[NEAREST - 1];
    for (int i = 0; i < NEAREST && nearest[i]; i++) {
        const char *paths[2] = {strings_at(&index->paths, index->entries[own].image)};
        bool is_gone = search->items[nearest[i] - 1].is_gone;
        paths[1] = is_gone ? NULL : strings_at(&index->paths, index->entries[nearest[i] - 1].image);
        if (is_gone ? is_crowded : !compare_files(&search->decoders[worker], paths, index->range))
            nearest[i] = -1;
    }
    return true;
}

static bool join_equal(Map *firsts, uint64_t hash, int picture, int *groups) {
    int first = map_get(firsts, hash);
    if (first >= 0)
        join(groups, first, picture);
    return first >= 0 || map_put(firsts, hash, picture);
}

static uint64_t class_key(const Index *index, int image) {
    const Entry *entry = &index->entries[image];
    return hash_number(1, index->detector || !entry->objects ? 0 : (uint64_t)index->truths[entry->first_truth].label);
}

static bool count_in(Map *counts, uint64_t key) {
    return map_put(counts, key, MAX(map_get(counts, key), 0) + 1);
}

// A group that is most of its class shows what the class looks like, as with a fixed camera. If it were kept together,
// the class could not be validated. So there only equal bytes count.
static bool dissolve_crowds(const Index *index, const Pictures *pictures, int *groups) {
    Map counts = {0}, firsts = {0};
    bool ok = true;
    int dissolved = 0;
    for (int i = 0; ok && i < index->size; i++)
        ok = count_in(&counts, class_key(index, i)) && count_in(&counts, hash_number(0, (uint64_t)groups[i]));
    for (int i = 0; ok && i < (int)pictures->count; i++) {
        int size = map_get(&counts, hash_number(0, (uint64_t)groups[i]));
        if (size < LEAST_CROWD || 2 * size <= map_get(&counts, class_key(index, groups[i])))
            continue;
        int first = map_get(&firsts, pictures->items[i].content);
        ok = first >= 0 || map_put(&firsts, pictures->items[i].content, i);
        dissolved += first < 0 && groups[i] != i;
        groups[i] = first >= 0 ? first : i;
    }
    if (dissolved > 0)
        note("copies    most images of a class are nearly the same picture, so its score may be too high");
    map_free(&counts);
    map_free(&firsts);
    return ok;
}

int *find_copies(const Index *index, const Pictures *pictures) {
    int count = (int)pictures->count, *groups = allocate(pictures->count, sizeof *groups);
    Search search = {index, pictures->items, .nearest = allocate(pictures->count, sizeof *search.nearest)};
    uint64_t *keys = allocate(pictures->count, sizeof *keys);
    int *members = allocate(pictures->count, sizeof *members);
    size_t key_count = 0;
    Map firsts = {0};
    bool ok = groups && search.nearest && keys && members, is_settled = true;
    for (int i = 0; ok && i < count; i++) {
        const Picture *picture = &pictures->items[i];
        groups[i] = i;
        is_settled &= picture->is_settled || picture->is_gone;
        if (map_get(&firsts, picture->content) < 0 &&
            difference_of(picture->thumbnail, picture->thumbnail, THUMBNAIL_BYTES).contrast >= LEAST_CONTRAST)
            members[key_count++] = i;
        ok = join_equal(&firsts, picture->content, i, groups) &&
             (!picture->variant || join_equal(&firsts, picture->variant, i, groups));
    }
    map_free(&firsts);
    for (int round = 0; ok && !is_settled && round < ROUNDS; round++) {
        find_near(&search, members, keys, key_count, round);
        report_progress("looking for copies", (size_t)round + 1, ROUNDS);
    }
    ok = ok && (is_settled || on_images(&search, "comparing copies", index->size, confirm));
    for (int i = 0; ok && i < index->size; i++)
        for (int j = 0; j < NEAREST; j++)
            if (search.nearest[i][j] > 0)
                join(groups, i, search.nearest[i][j] - 1);
    for (int i = 0; ok && i < count; i++)
        groups[i] = group_of(groups, i);
    ok = ok && dissolve_crowds(index, pictures, groups);
    free(search.nearest);
    free(keys);
    free(members);
    if (!ok)
        free(groups);
    return ok ? groups : NULL;
}

void pictures_free(Pictures *pictures) {
    free(pictures->items);
    strings_free(&pictures->paths);
    *pictures = (Pictures){0};
}
