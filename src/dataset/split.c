#include "dataset/split.h"

#include "base/map.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { HOLD_OUT_ONE_IN = 10, LEAST_VALIDATED_IMAGES = 5 };

// Of two sides that equal pictures had, training counts. A picture that was for the test is free to take either.
static void take_side(Picture *picture, const Picture *known) {
    picture->is_inherited |= known->is_inherited;
    picture->is_settled |= known->is_settled;
    if (picture->side == SIDE_NONE && known->side < SIDE_TEST)
        picture->side = known->side;
}

// Gives each picture what is known of its content, and adds those that only the record has.
static bool recall_sides(const SplitRecord *record, Pictures *pictures) {
    const Pictures *known = &record->pictures;
    Map firsts = {0};
    size_t present = pictures->count;
    bool ok = true;
    for (int i = (int)present - 1; ok && i >= 0; i--)
        ok = map_put(&firsts, pictures->items[i].content, i) &&
             map_put(&firsts, hash_number(pictures->items[i].content, pictures->items[i].place), i);
    bool is_related = false; // Unrelated exports of Roboflow also have originals of one name, such as 1.jpg.
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; ok && i < (int)known->count; i++) {
            const Picture *own = &known->items[i];
            int place = map_get(&firsts, pass ? own->content : hash_number(own->content, own->place));
            is_related |= place >= 0;
            if (place >= (int)present && !pictures->items[place].stamp) // A model file has no thumbnails.
                memcpy(pictures->items[place].thumbnail, own->thumbnail, THUMBNAIL_BYTES),
                    pictures->items[place].stamp = own->stamp;
            if (place >= 0 && (pass == 0 || !record->is_fixed || !pictures->items[place].is_settled)) {
                take_side(&pictures->items[place], own);
                pictures->items[place].is_settled |= record->is_fixed;
            } else if (place < 0 && pass == 1 && (own->side < SIDE_TEST || own->is_inherited)) {
                ok = RESERVE(pictures->items, pictures->capacity, pictures->count + 1) &&
                     strings_add(&pictures->paths, strings_at(&known->paths, i)) &&
                     map_put(&firsts, own->content, (int)pictures->count);
                if (ok)
                    pictures->items[pictures->count] = *own, pictures->items[pictures->count++].is_gone = true;
            }
        }
    for (size_t i = present; !is_related && i < pictures->count; i++)
        pictures->items[i].variant = 0;
    map_free(&firsts);
    return ok;
}

typedef struct {
    int images, held;
    int marked, in_group; // the last image that counted for it, and its images in the group at hand
} Tally;

// A group of copies without a side.
typedef struct {
    int first, size, rarest; // the class
    uint64_t order;
} Group;

typedef struct {
    const Index *index;
    Side *sides;
    int *next;      // in the image's group, or -1
    Tally *tallies; // for each class, and then for images without objects
    int classes, held, visit;
} Dealer;

typedef enum { COUNT_IMAGES, COUNT_HELD, COUNT_GROUP, CLEAR_GROUP } Counting;

static int class_at(const Dealer *dealer, const Entry *entry, int i) {
    return entry->objects ? dealer->index->truths[entry->first_truth + (size_t)i].label : dealer->classes;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `tally` is a name
#define EACH_CLASS(tally, dealer, image)                                                                               \
    for (int i = 0; i < MAX((dealer)->index->entries[image].objects, 1); i++)                                          \
        for (Tally *tally = &(dealer)->tallies[class_at(dealer, &(dealer)->index->entries[image], i)]; tally;          \
             tally = NULL)
// NOLINTEND(bugprone-macro-parentheses)

static void count(Dealer *dealer, int image, Counting what) {
    dealer->visit++;
    dealer->held += what == COUNT_HELD;
    EACH_CLASS(tally, dealer, image) {
        int *counter = what == COUNT_IMAGES ? &tally->images : what == COUNT_HELD ? &tally->held : &tally->in_group;
        *counter = what == CLEAR_GROUP ? 0 : *counter + (tally->marked != dealer->visit);
        tally->marked = dealer->visit;
    }
}

static int share_of(int images) {
    return (images + HOLD_OUT_ONE_IN / 2) / HOLD_OUT_ONE_IN;
}

// First each class gets its tenth, from the rarest on. Then comes any class that is still not validated, and last a
// detector's images are filled up to a tenth. No class ever loses its last training image.
static bool is_needed(Dealer *dealer, const Group *group, int pass, int total) {
    const Tally *rarest = &dealer->tallies[group->rarest];
    int least = dealer->index->detector ? LEAST_VALIDATED_IMAGES : 2, share = share_of(rarest->images);
    bool spares = true, is_lacking = false;
    for (int image = group->first; image >= 0; image = dealer->next[image])
        count(dealer, image, COUNT_GROUP);
    for (int image = group->first; image >= 0; image = dealer->next[image])
        EACH_CLASS(tally, dealer, image) {
            spares &= tally->held + tally->in_group < tally->images || tally == &dealer->tallies[dealer->classes];
            is_lacking |= tally->held == 0 && tally->images >= least;
        }
    bool fits = rarest->held + (rarest->in_group + 1) / 2 <= share;
    for (int image = group->first; image >= 0; image = dealer->next[image])
        count(dealer, image, CLEAR_GROUP);
    return spares && dealer->held + group->size < total &&
           (pass == 0 ? fits
            : pass == 1
                ? is_lacking
                : dealer->held == 0 || (dealer->index->detector && dealer->held + group->size <= share_of(total)));
}

static int by_order(const void *left, const void *right, void *context) {
    const Group *a = left, *b = right;
    const Tally *tallies = context;
    int first = tallies[a->rarest].images, second = tallies[b->rarest].images;
    return first != second        ? first - second
           : a->order != b->order ? (a->order > b->order) - (a->order < b->order)
                                  : a->first - b->first;
}

// The order comes from the content, so it does not depend on names, and few choices change when images are added.
static Group group_at(const Dealer *dealer, const Picture *pictures, int first, uint64_t seed) {
    Group group = {first, 0, -1, UINT64_MAX};
    for (int image = first; image >= 0; image = dealer->next[image], group.size++) {
        group.order = MIN(group.order, hash_number(hash_number(seed, 0), pictures[image].content));
        EACH_CLASS(tally, dealer, image) {
            if (group.rarest < 0 || tally->images < dealer->tallies[group.rarest].images)
                group.rarest = (int)(tally - dealer->tallies);
        }
    }
    return group;
}

// The images that are free have the side SIDE_TEST so far.
static bool deal(const Index *index, int classes, const Picture *pictures, const int *groups, uint64_t seed,
                 Side *sides) {
    Dealer dealer = {
        index, sides, allocate((size_t)index->size, sizeof(int)), allocate((size_t)classes + 1, sizeof(Tally)), classes,
        0,     0};
    Group *free_groups = allocate((size_t)index->size, sizeof *free_groups);
    int *firsts = allocate((size_t)index->size, sizeof *firsts), total = 0, group_count = 0;
    bool ok = dealer.next && dealer.tallies && free_groups && firsts;
    for (int i = 0; ok && i < index->size; i++) {
        total += sides[i] != SIDE_NONE;
        if (sides[i] != SIDE_NONE)
            count(&dealer, i, COUNT_IMAGES);
        if (sides[i] == SIDE_VAL)
            count(&dealer, i, COUNT_HELD);
        if (sides[i] == SIDE_TEST)
            dealer.next[i] = firsts[groups[i]] - 1, firsts[groups[i]] = i + 1;
    }
    for (int i = 0; ok && i < index->size; i++)
        if (firsts[i])
            free_groups[group_count++] = group_at(&dealer, pictures, firsts[i] - 1, seed);
    if (ok)
        qsort_r(free_groups, (size_t)group_count, sizeof *free_groups, by_order, dealer.tallies);
    for (int pass = 0; pass < 4; pass++)
        for (const Group *group = free_groups; ok && group < free_groups + group_count; group++)
            if (sides[group->first] == SIDE_TEST && (pass == 3 || is_needed(&dealer, group, pass, total)))
                for (int image = group->first; image >= 0; image = dealer.next[image])
                    if ((sides[image] = pass == 3 ? SIDE_TRAIN : SIDE_VAL) == SIDE_VAL)
                        count(&dealer, image, COUNT_HELD);
    free(dealer.next);
    free(dealer.tallies);
    free(free_groups);
    free(firsts);
    return ok;
}

// What the pictures of one group had between them.
enum { WAS_TRAINED = 1 << SIDE_TRAIN, WAS_HELD = 1 << SIDE_VAL, WAS_INHERITED = 1 << 4 };

static Side side_for_training(const Index *index, const Entry *entry, const Picture *picture, unsigned past) {
    if (!index->holds_out || entry->side != SIDE_TRAIN)
        return entry->side == SIDE_VAL && past & WAS_INHERITED ? SIDE_NONE : entry->side;
    return past & WAS_INHERITED        ? SIDE_TRAIN
           : picture->side < SIDE_TEST ? picture->side
           : past & WAS_TRAINED        ? SIDE_TRAIN
           : past & WAS_HELD           ? SIDE_VAL
                                       : SIDE_TEST;
}

// Data with some of the run's held-out images is its own. Any other is scored whole.
static bool choose_scored(const Index *index, const SplitRules *rules, const Pictures *pictures, Side *sides) {
    int held = 0, trained = 0, total = 0, recorded = 0;
    for (int i = 0; rules->scored != SCORE_VAL && i < index->size; i++)
        sides[i] = rules->scored == SCORE_TRAIN && sides[i] == SIDE_TRAIN && pictures->items[i].side == SIDE_TRAIN
                       ? SIDE_VAL
                       : SIDE_NONE;
    for (int i = 0; i < index->size; i++) {
        total += sides[i] == SIDE_TRAIN;
        held += sides[i] == SIDE_TRAIN && pictures->items[i].side == SIDE_VAL;
        trained += sides[i] == SIDE_TRAIN && pictures->items[i].side == SIDE_TRAIN;
    }
    for (size_t i = 0; i < rules->known->pictures.count; i++)
        recorded += rules->known->pictures.items[i].side == SIDE_VAL && !rules->known->pictures.items[i].is_gone;
    if (held == 0 && 2 * trained > total && !rules->scores_all)
        return fail(
            "%s: this has none of the images that the run held out, and the run trained on %d of its %d images; "
            "pass --all to score all of them anyway",
            rules->path, trained, total);
    if (held > 0 && held < recorded && !rules->scores_all)
        warn("%s: %d of the %d images that the run held out are missing or have changed, and are not scored",
             rules->path, recorded - held, recorded);
    for (int i = 0; i < index->size; i++)
        if (sides[i] == SIDE_TRAIN && (held == 0 || rules->scores_all || pictures->items[i].side == SIDE_VAL))
            sides[i] = SIDE_VAL;
    return true;
}

static bool follow_past(const Index *index, int classes, const SplitRules *rules, Pictures *pictures, const int *groups,
                        Side *sides, int *trained) {
    uint8_t *pasts = allocate(pictures->count, 1);
    int dropped = 0, at_odds = 0;
    bool is_fixed = false;
    if (!pasts)
        return false;
    for (size_t i = 0; i < pictures->count; i++)
        pasts[groups[i]] |= (uint8_t)(1 << pictures->items[i].side | WAS_INHERITED * pictures->items[i].is_inherited);
    for (int i = 0; i < index->size; i++) {
        Picture *picture = &pictures->items[i];
        is_fixed |= rules->known->is_fixed && picture->is_settled && !(rules->scores_all && index->holds_out) &&
                    rules->scored == SCORE_VAL;
        picture->is_inherited = pasts[groups[i]] & WAS_INHERITED;
        const Entry *own = &index->entries[i], *first = &index->entries[groups[i]];
        at_odds += !index->detector && own->objects && first->objects &&
                   index->truths[own->first_truth].label != index->truths[first->first_truth].label;
        dropped += sides[i] == SIDE_VAL && picture->is_inherited && rules->scored == SCORE_VAL;
        if (!rules->scores || (!index->holds_out && rules->scored == SCORE_VAL && sides[i] == SIDE_VAL))
            sides[i] = side_for_training(index, &index->entries[i], picture, pasts[groups[i]]);
    }
    for (int i = 0; is_fixed && i < index->size; i++) {
        bool is_usable = pictures->items[i].is_settled && (index->detector || index->entries[i].objects > 0);
        sides[i] = is_usable ? pictures->items[i].side : index->entries[i].side;
    }
    if (at_odds > 0)
        warn("%s: %d images are copies of one with another class; `trainer check` lists them", rules->path, at_odds);
    if (dropped > 0)
        warn("%s: %d validation images are left out, because the %sweights were trained on them or their copies",
             rules->path, dropped, rules->scores ? "" : "starting ");
    bool ok = !index->holds_out || is_fixed ||
              (rules->scores ? choose_scored(index, rules, pictures, sides)
                             : deal(index, classes, pictures->items, groups, rules->seed, sides));
    for (int i = 0; i < index->size; i++)
        *trained += sides[i] == SIDE_VAL && pasts[groups[i]] & (WAS_TRAINED | WAS_INHERITED);
    free(pasts);
    return ok;
}

bool make_split(const Index *index, int classes, const SplitRules *rules, Side *sides, SplitRecord *record,
                int *trained) {
    const SplitRecord *known = rules->known;
    Pictures *pictures = &record->pictures;
    *record = (SplitRecord){{0}, rules->seed, known->is_fixed, {known->fingerprints[0], known->fingerprints[1]}};
    *trained = 0;
    for (int i = 0; i < index->size; i++) {
        Side own = index->entries[i].side;
        sides[i] = rules->scores && own != (index->holds_out ? SIDE_TRAIN : SIDE_VAL) ? SIDE_NONE : own;
    }
    if (!index->holds_out && known->pictures.count == 0)
        return true;
    int *groups = identify(index, known->is_fixed ? NULL : sides, &known->pictures, rules->stop, pictures) &&
                          recall_sides(known, pictures)
                      ? find_copies(index, pictures)
                      : NULL;
    bool ok = groups && follow_past(index, classes, rules, pictures, groups, sides, trained);
    for (int i = 0; ok && i < index->size; i++)
        pictures->items[i].side = sides[i];
    free(groups);
    return ok;
}
