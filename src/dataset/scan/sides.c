// Finds the split that the user made: in descriptions, in lists, and in the names of files and folders.
#include "dataset/scan/scan.h"

enum { TRAINING = 1 << SIDE_TRAIN, SCORING = 1 << SIDE_VAL | 1 << SIDE_TEST };

// A description may name one image for both sides. Otherwise validation wins, and then the test.
void state_side(Scan *scan, Statement *statement, Statement more) {
    if (more.authority > statement->authority && (more.sides || !statement->sides))
        *statement = more;
    if (more.authority != statement->authority || !(more.sides & ~statement->sides))
        return;
    statement->sides |= more.sides;
    if (more.authority < BY_DESCRIPTION && statement->sides & SCORING)
        statement->sides = has_side(statement->sides, SIDE_VAL) ? 1 << SIDE_VAL : 1 << SIDE_TEST;
    if (more.authority == BY_DESCRIPTION && more.file != statement->file && statement->sides & TRAINING)
        scan->rivals[0] = statement->file + 1, scan->rivals[1] = more.file + 1;
}

void describe_side(Scan *scan, const char *path, Side side) {
    static const char *const uses[] = {"training", "validation", "the test"};
    size_t length = strlen(scan->choice);
    if (length < sizeof scan->choice / 2)
        append_text(scan->choice, sizeof scan->choice, "%s%.150s is for %s", length ? ", " : "", path, uses[side]);
    else if (scan->choice[length - 1] != '.')
        append_text(scan->choice, sizeof scan->choice, ", ...");
}

static bool is_opposed(Side side, unsigned others) {
    return others & (side == SIDE_TRAIN ? SCORING : TRAINING);
}

static bool may_give_side(const FoundFile *found) {
    return found->read.format && !found->read.format->is_sidecar && found->statement.authority <= BY_FILE;
}

static Words words_of_file(const Scan *scan, int file) {
    const FoundFile *found = &scan->files[file];
    const char *name = path_name(file_path(scan, file));
    Words words = words_of(name, (size_t)(path_extension(name) - name), 0);
    for (int i = found->folder; words.side == SIDE_NONE && scan->folders[i].parent >= 0; i = scan->folders[i].parent) {
        name = path_name(folder_path(scan, i));
        words = scan->folders[i].holds_images ? words : words_of(name, strlen(name), 0);
    }
    return words;
}

// A name with other words, such as test_tubes.json, gives a side only if another file gives the opposite one.
void state_sides_of_files(Scan *scan) {
    unsigned sides = 0;
    for (int file = 0; file < scan->file_paths.count; file++)
        sides |= may_give_side(&scan->files[file]) ? 1U << words_of_file(scan, file).side : 0;
    for (int file = 0; file < scan->file_paths.count; file++) {
        FoundFile *found = &scan->files[file];
        if (!may_give_side(found))
            continue;
        Words words = words_of_file(scan, file);
        if (words.side != SIDE_NONE && (words.is_bare || is_opposed(words.side, sides))) {
            found->statement = (Statement){1 << words.side, BY_FILE, -1};
            describe_side(scan, file_path(scan, file), words.side);
        } else if (strcasecmp(path_name(file_path(scan, file)), "trainval.txt") == 0) {
            found->statement = (Statement){TRAINING, BY_TRAINVAL, -1};
        }
    }
}

// Among class folders, train/ beside bus/ is a class, and so are valid/ beside invalid/, and test_tube/.
static bool is_split_folder(const Scan *scan, const Folder *folder, const char *name, Words words) {
    const Folder *parent = &scan->folders[folder->parent];
    bool opposed = is_opposed(words.side, parent->sides_below);
    if (words.side == SIDE_NONE || (!words.is_bare && (!opposed || has_side(parent->bare_sides_below, words.side))))
        return false;
    if (!scan->by_paths || folder->has_subfolders || is_listed("val validation", name, strlen(name)))
        return true;
    return !has_side(parent->sides_below, SIDE_NONE) && (opposed || parent->side == SIDE_NONE) &&
           (words.is_bare || parent->parent >= 0 || scan->list_count > 0);
}

// A parent comes before its subfolders. The deepest split folder counts.
void find_folder_sides(Scan *scan) {
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < scan->folder_paths.count; i++) {
            Folder *folder = &scan->folders[i], *parent = &scan->folders[MAX(folder->parent, 0)];
            if (folder->parent < 0 || !folder->holds_images)
                continue;
            const char *path = folder_path(scan, i), *name = path_name(path);
            Words words = words_of(name, strlen(name), 0);
            parent->has_subfolders = true;
            parent->sides_below |= 1 << words.side;
            parent->bare_sides_below |= words.is_bare << words.side;
            if (pass == 0)
                continue;
            bool is_split = is_split_folder(scan, folder, name, words) && (folder->is_searched || !scan->by_paths);
            folder->side = is_split ? words.side : parent->side;
            folder->split = is_split ? (int)(name - path) : parent->split;
            state_side(scan, &folder->statement, parent->statement);
        }
}

static unsigned labelled_sides(const Scan *scan) {
    unsigned sides = 0;
    for (const FoundImage *image = scan->images; image < scan->images + image_count(scan); image++)
        if (!image->is_nearby && (image->file >= 0 || scan->by_paths))
            sides |= image->statement.sides ? image->statement.sides : 1 << SIDE_NONE;
    return sides;
}

// Images without a side are for training, unless there are training images beside them: then they may be the originals
// that the split was copied from. Without any training images, a name such as test/ is no split.
void choose_sides(Scan *scan) {
    bool is_stated = false;
    for (FoundImage *image = scan->images; image < scan->images + image_count(scan); image++) {
        const Folder *folder = &scan->folders[image->folder];
        state_side(scan, &image->statement, folder->statement);
        if (!image->statement.sides && folder->side != SIDE_NONE && folder->is_searched)
            image->statement = (Statement){1 << folder->side, BY_FOLDER, -1};
        is_stated |= image->statement.authority == BY_USER && image->statement.sides & SCORING;
    }
    unsigned sides = labelled_sides(scan);
    bool pools = !is_stated && !(sides & TRAINING) && !has_side(sides, SIDE_NONE);
    bool adds = !(sides & SCORING) && !scan->by_paths;
    for (FoundImage *image = scan->images; image < scan->images + image_count(scan); image++)
        if (pools || (!image->statement.sides && (!(sides & TRAINING) || (adds && image->file >= 0))))
            image->statement.sides = TRAINING;
    unsigned all = 0;
    for (const FoundImage *image = scan->images; image < scan->images + image_count(scan); image++)
        all |= image->is_nearby ? 0 : image->statement.sides;
    scan->scored = has_side(all, SIDE_VAL) ? SIDE_VAL : SIDE_TEST;
    scan->has_own_split = all & SCORING;
    scan->index->tests_validate = scan->has_own_split && scan->scored == SIDE_TEST;
    if (scan->request->scored == SCORE_TEST || (scan->request->scored == SCORE_TRAIN && scan->has_own_split))
        scan->scored = scan->request->scored == SCORE_TEST ? SIDE_TEST : SIDE_TRAIN;
    for (int i = 0; i < scan->folder_paths.count; i++) {
        const Folder *folder = &scan->folders[i];
        const char *path = folder_path(scan, i);
        if (folder->is_searched && folder->side != SIDE_NONE && !folder->statement.sides &&
            path + folder->split == path_name(path))
            describe_side(scan, path, folder->side);
    }
    if (pools)
        scan->choice[0] = '\0';
}

bool is_wanted(const Scan *scan, uint8_t sides) {
    const DataRequest *request = scan->request;
    return (request->valid && has_side(sides, scan->scored)) ||
           ((!sides || sides & TRAINING) && (request->train || (request->valid && !scan->has_own_split)));
}
