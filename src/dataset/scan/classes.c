// Joins the classes by name, and numbers them. No other code changes a truth's label.
#include "dataset/scan/scan.h"

#include <ctype.h>

enum { SHOWN_NAMES = 10 };

// Two lists in one folder must agree. A description's list holds below its folder too, even where another list has
// other words for the classes, but not where that gives one of its names another number.
static bool lists_agree(const Scan *scan, const NameList *near, const NameList *far) {
    int *places = allocate((size_t)near->names.count, sizeof *places);
    bool ok = places && match_names(&near->names, &far->names, places);
    for (int i = 0; ok && i < near->names.count; i++)
        if (places[i] >= 0 ? places[i] != i : near->is_stated == far->is_stated && i < far->names.count)
            ok = fail("%s and %s both name the classes of the same labels, and differ at \"%s\"; remove the wrong one",
                      file_path(scan, near->file), file_path(scan, far->file), strings_at(&near->names, i));
    free(places);
    return ok;
}

// `next` chains the lists that have one key.
static bool find_list(Scan *scan, const Map *by_key, const int *next, int folder) {
    uint64_t keys[MOST_KEYS];
    int *own = &scan->folders[folder].names;
    for (int i = keys_of(scan, folder_path(scan, folder), keys) - 1; i >= 0; i--)
        for (int other = map_get(by_key, keys[i]); other >= 0; other = next[other]) {
            const NameList *near = &scan->lists[*own < 0 ? other : *own], *far = &scan->lists[other];
            bool outranks = far->is_stated && !near->is_stated;
            if (near != far && (outranks || near->key == far->key) && !lists_agree(scan, near, far))
                return false;
            if (*own < 0 || outranks ||
                (near->key == far->key && near->is_stated == far->is_stated && far->names.count > near->names.count))
                *own = other;
        }
    return true;
}

// A folder without a list counts in the one that all the others use, as a test/ beside a train/ with classes.txt does.
static bool find_lists(Scan *scan) {
    Map by_key = {0};
    int *next = allocate(scan->list_count, sizeof *next), only = -1;
    bool ok = next != NULL, is_only = true;
    for (int i = 0; ok && i < (int)scan->list_count; i++) {
        next[i] = map_get(&by_key, scan->lists[i].key);
        ok = map_put(&by_key, scan->lists[i].key, i);
    }
    for (int i = 0; ok && scan->list_count > 0 && i < scan->folder_paths.count; i++) {
        const Folder *folder = &scan->folders[i];
        if (scan->by_paths ? folder->parent < 0 && folder->holds_images : folder->has_labels)
            ok = find_list(scan, &by_key, next, i);
        only = only < 0 ? folder->names : only;
        is_only &= folder->names < 0 || folder->names == only;
    }
    for (int i = 0; is_only && i < scan->folder_paths.count; i++)
        scan->folders[i].names = only;
    map_free(&by_key);
    free(next);
    return ok;
}

// The first list keeps its numbers, even where it has one name twice.
static bool take_names(Scan *scan, const Strings *names, int first, int end) {
    bool is_first = scan->classes.list.count == 0, ok = true;
    for (int i = first; ok && i < end; i++)
        ok = is_first ? add_to_set(&scan->classes, strings_at(names, i))
                      : name_place(&scan->classes, strings_at(names, i)) >= 0;
    scan->fixed_classes = scan->classes.list.count;
    return ok;
}

static bool take_list(Scan *scan, int place) {
    NameList *list = &scan->lists[place];
    bool was_taken = list->is_taken;
    list->is_taken = true;
    if (!was_taken && list->file >= 0 && !scan->description->names_file.text[0])
        (void)path_format(&scan->description->names_file, "%s", file_path(scan, list->file));
    return was_taken || take_names(scan, &list->names, 0, list->names.count);
}

// The order is that of the training images' lists, or else that which their label files declare.
bool start_classes(Scan *scan) {
    bool ok = find_lists(scan) && (!scan->is_closed || take_list(scan, (int)scan->list_count - 1));
    for (int i = 0; ok && (scan->by_paths || !image_count(scan)) && i < scan->folder_paths.count; i++)
        ok = scan->folders[i].names < 0 || take_list(scan, scan->folders[i].names);
    for (Side side = 0; side < SIDE_NONE && scan->fixed_classes == 0; side++)
        for (const FoundImage *image = scan->images; ok && image < scan->images + image_count(scan); image++) {
            if (image->file < 0 || !has_side(image->statement.sides, side))
                continue;
            LabelsOfFile *read = &scan->files[image->file].read;
            int list = scan->folders[scan->files[image->file].folder].names;
            ok = list >= 0 ? take_list(scan, list)
                           : take_names(scan, &labels_of(scan, image->file)->declared, read->first_declared,
                                        read->end_declared);
            read->first_declared = read->end_declared;
        }
    return ok;
}

// A table's label such as "cat;dog" is several. So is "cat dog", if both are classes too.
static bool is_several(const NameSet *classes, const char *name) {
    const char *plain = name + strspn(name, "['\" ");
    size_t first = strcspn(plain, " ,+'\""), gap = strspn(plain + first, " ,+'\"");
    const char *rest = plain + first + gap;
    return strpbrk(name, ";|") || (name[0] == '[' && strchr(name, ',')) ||
           (rest[0] && find_name(classes, plain, first) >= 0 && find_name(classes, rest, strlen(rest)) >= 0) ||
           (rest[0] && strchr(name, ',') && find_name(classes, plain, first) >= 0);
}

static bool check_class(Scan *scan, int label, int image) {
    const char *name = strings_at(&scan->classes.list, label);
    int file = scan->images[image].file;
    const char *path = file >= 0 ? file_path(scan, file) : image_path(scan, image);
    if (file >= 0 && !scan->index->detector && is_several(&scan->classes, name))
        return strings_format(scan->faults,
                              "%s: %s has several labels, \"%s\". A classifier learns one class for each "
                              "image; keep one",
                              path, image_path(scan, image), name);
    if (!scan->is_closed && scan->fixed_classes > 0)
        warn("%s: some labels have the class \"%s\", which the training images' list of classes lacks, so it is added",
             path, name);
    return !scan->is_closed ||
           strings_format(scan->faults,
                          "%s: some labels have the class \"%s\", which %s lacks; add it there, or correct the name",
                          path, name, scan->description->names_file.text);
}

// Classes that no list has follow the others, sorted, if a training or a validation image has them.
static bool order_classes(Scan *scan, Strings *names, int *places) {
    const Strings *found = &scan->classes.list;
    int *order = sorted_places(found);
    bool ok = order != NULL;
    memset(places, -1, (size_t)found->count * sizeof *places);
    for (int i = image_count(scan) - 1; i >= 0; i--) {
        const FoundImage *image = &scan->images[i];
        for (int j = 0; image->statement.sides & (1 << SIDE_TRAIN | 1 << scan->scored) && j < image->objects; j++)
            places[scan->index->truths[image->first_truth + (size_t)j].label] = i;
    }
    for (int i = 0; ok && i < scan->fixed_classes; i++)
        ok = strings_add(names, strings_at(found, i)), places[i] = i;
    for (int i = 0; ok && i < found->count; i++) {
        int label = order[i], image = places[label];
        if (label < scan->fixed_classes || image < 0)
            continue;
        places[label] = scan->is_closed ? -1 : names->count;
        ok = check_class(scan, label, image) && (scan->is_closed || strings_add(names, strings_at(found, label)));
    }
    free(order);
    return ok;
}

// Single letters may well differ only in their case.
static bool warn_of_like_names(const Scan *scan, const Strings *names) {
    Map seen = {0};
    bool ok = true;
    for (int i = 0; ok && i < names->count; i++) {
        const char *name = strings_at(names, i);
        uint64_t key = 0;
        for (const char *at = name; *at; at++)
            key = hash_number(key, (uint64_t)(strchr("_- .", *at) ? ' ' : tolower((unsigned char)*at)));
        int like = map_get(&seen, key);
        if (like >= 0 && i >= scan->fixed_classes && name[1])
            warn("%s: \"%s\" and \"%s\" are two classes; if they are one, spell them alike", scan->path,
                 strings_at(names, like), name);
        ok = map_put(&seen, key, i);
    }
    map_free(&seen);
    return ok;
}

static bool are_numbers(const Strings *names) {
    int64_t number;
    for (int i = 0; i < names->count; i++)
        if (!parse_integer(strings_at(names, i), &number) || number != i)
            return false;
    return true;
}

// Where no image is scored, a file of other names only says what to show, and may well be a translation.
static bool has_known_names(const Scan *scan, const Strings *names) {
    const Strings *known = scan->request->known_names;
    int *places = known ? allocate((size_t)names->count, sizeof *places) : NULL;
    bool are_known = places && match_names(names, known, places);
    for (int i = 0; are_known && i < names->count; i++)
        are_known = places[i] >= 0;
    free(places);
    return known && known->count > 0 && names->count > 0 &&
           (are_known || (scan->by_paths && scan->fixed_classes == 0) || (scan->request->valid && !are_numbers(known)));
}

static bool take_known_names(const Scan *scan, Strings *names, int *places) {
    const Strings *known = scan->request->known_names;
    int *own = allocate((size_t)names->count, sizeof *own);
    bool ok = own && match_names(names, known, own);
    for (int i = 0; ok && i < names->count; i++) {
        char list[512] = "";
        for (int j = 0; own[i] < 0 && j < MIN(known->count, SHOWN_NAMES); j++)
            append_text(list, sizeof list, "%s%s", j ? ", " : "", strings_at(known, j));
        ok = own[i] >= 0 || fail("%s: the weights were not trained on a class \"%s\". Their classes are %s%s. Give it "
                                 "the name that it had in training, or remove it",
                                 scan->path, strings_at(names, i), list, known->count > SHOWN_NAMES ? " and more" : "");
    }
    // A class that has only regions here is none of the data's, but the weights may know it.
    int *direct = ok ? allocate((size_t)scan->classes.list.count, sizeof *direct) : NULL;
    ok = direct && match_names(&scan->classes.list, known, direct);
    for (int i = 0; ok && i < scan->classes.list.count; i++)
        places[i] = places[i] < 0 ? direct[i] : own[places[i]];
    free(direct);
    free(own);
    strings_free(names);
    return ok && strings_add_all(names, known);
}

static bool check_count(const Scan *scan, int network, int named) {
    int stated = scan->description->classes, count = named ? named : stated ? stated : network;
    if ((!network || network == count) && (!stated || stated == count))
        return true;
    const char *file = scan->description->names_file.text, *place = scan->request->classes_place;
    char counts[PATH_MAX + 256] = "";
    if (network)
        append_text(counts, sizeof counts, ", the network has %d %s", network,
                    scan->index->detector ? "classes" : "outputs");
    if (stated)
        append_text(counts, sizeof counts, ", this file has classes=%d", stated);
    if (named)
        append_text(counts, sizeof counts, ", %s has %d %s", file[0] ? file : scan->index->sources[0].text, named,
                    scan->by_paths && !file[0] ? "class folders" : "names");
    return strings_format(scan->faults, "%s: the counts of classes disagree:%s; make them equal%s%s", scan->path,
                          counts + 1, place && place[0] ? ". The network's count is set by " : "", place ? place : "");
}

// An image that has a class without a number is left out. That is a fault, unless it is only for the test.
static void renumber(Scan *scan, const int *places) {
    for (FoundImage *image = scan->images; image < scan->images + image_count(scan); image++) {
        Truth *truths = scan->index->truths + image->first_truth;
        int kept = 0;
        for (int i = 0; i < image->objects + image->regions; i++) {
            truths[i].label = places[truths[i].label];
            image->is_labelled &= i >= image->objects || truths[i].label >= 0;
            if (truths[i].label >= 0)
                truths[kept++] = truths[i];
        }
        image->objects = image->is_labelled ? image->objects : 0;
        image->regions = image->is_labelled ? kept - image->objects : 0;
    }
}

bool number_data_classes(Scan *scan, Strings *names, int *count) {
    const Index *index = scan->index;
    int *places = allocate((size_t)scan->classes.list.count, sizeof *places), highest = 0;
    bool named = scan->classes.list.count > 0,
         ok = places && (!named || (order_classes(scan, names, places) && warn_of_like_names(scan, names)));
    bool known = ok && has_known_names(scan, names);
    int network = known ? 0 : scan->request->classes;
    ok = ok && check_count(scan, network, names->count) && (!known || take_known_names(scan, names, places));
    if (ok && named)
        renumber(scan, places);
    for (size_t i = 0; ok && named && !image_count(scan) && i < index->truth_count; i++)
        index->truths[i].label = MAX(places[index->truths[i].label], 0);
    free(places);
    for (size_t i = 0; !named && i < index->truth_count; i++)
        highest = MAX(highest, index->truths[i].label);
    int stated = names->count ? names->count : scan->description->classes;
    *count = stated ? stated : network ? network : highest + 1;
    if (ok && !stated && scan->request->train && !index->detector && highest + 1 < network)
        warn("%s: the network has %d outputs, but the labels go only up to %d", scan->path, network, highest);
    return ok && number_classes(names, *count);
}
