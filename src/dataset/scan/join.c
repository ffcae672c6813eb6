// Reads the label files, and gives each record its image.
#include "base/team.h"
#include "dataset/copies.h"
#include "dataset/scan/scan.h"

#include <ctype.h>

typedef struct {
    int item, next;
} Link;

// Chains of folders, by each key on the way to them; and chains of images, by a key and their stem.
typedef struct {
    Scan *scan;
    Map chains, opened;
    Link *links;
    size_t link_count, link_capacity;
} Joiner;

static bool chain(Joiner *joiner, uint64_t key, int item) {
    if (!RESERVE(joiner->links, joiner->link_capacity, joiner->link_count + 1))
        return false;
    joiner->links[joiner->link_count] = (Link){item, map_get(&joiner->chains, key)};
    return map_put(&joiner->chains, key, (int)joiner->link_count++);
}

#define EACH_LINK(link, joiner, key)                                                                                   \
    for (int link = map_get(&(joiner)->chains, key); (link) >= 0; (link) = (joiner)->links[link].next) // NOLINT

// Without case and extension. Label Studio writes an underscore or %20 for a space.
static uint64_t stem_hash(uint64_t key, const char *name) {
    char stem[NAME_MAX + 1];
    size_t length = 0;
    for (; *name && length < NAME_MAX; name++) {
        bool is_escaped = strncmp(name, "%20", 3) == 0;
        stem[length++] = (char)(is_escaped || *name == ' ' ? '_' : tolower((unsigned char)*name));
        name += is_escaped ? 2 : 0;
    }
    for (stem[length] = '\0'; has_image_extension(stem);)
        *strrchr(stem, '.') = '\0';
    return hash_text(key, stem);
}

static bool open_scope(Joiner *joiner, uint64_t key) {
    const Scan *scan = joiner->scan;
    if (!joiner->links || map_get(&joiner->opened, key) >= 0)
        return true;
    EACH_LINK(link, joiner, key) {
        for (int i = scan->folders[joiner->links[link].item].last_image; i >= 0; i = scan->images[i].previous)
            if (!chain(joiner, stem_hash(key, path_name(image_path(scan, i))), i))
                return false;
    }
    return map_put(&joiner->opened, key, 0);
}

// How many folders two paths share, at their starts or at their ends.
static int shared_folders(const char *first, const char *second, bool at_ends) {
    size_t one = (size_t)(path_name(first) - first), other = (size_t)(path_name(second) - second);
    int count = 0;
    for (size_t i = at_ends; i < MIN(one, other); i++) {
        const char *own = first + (at_ends ? one - 1 - i : i);
        if (*own != second[at_ends ? other - 1 - i : i])
            break;
        count += *own == '/';
    }
    return MIN(count, 63);
}

// A sidecar belongs in its image's folder, or in one that differs only by the words for images and labels. From a
// folder of labels it may also reach into subfolders. A table's path belongs to the image whose folders end the same.
static int64_t fit_of(const Scan *scan, int file, const char *meant, bool is_sidecar, uint64_t key, int image) {
    const FoundFile *found = &scan->files[file];
    const Folder *folder = &scan->folders[scan->images[image].folder];
    const char *path = image_path(scan, image), *name = path_name(path), *wanted = path_name(meant);
    if (is_sidecar && folder->key != key && !scan->folders[found->folder].in_labels)
        return -1;
    const char *own_folder = path_name(folder_path(scan, scan->images[image].folder));
    size_t stem = (size_t)(path_extension(name) - name);
    const int merits[] = {is_sidecar ? (folder->key == key) + (scan->images[image].folder == found->folder) : 0,
                          shared_folders(meant, path, true),
                          folder->side != SIDE_NONE && has_side(found->statement.sides, folder->side),
                          !is_sidecar && strstr(path_name(file_path(scan, file)), own_folder),
                          folder->key == key,
                          shared_folders(meant, path, false),
                          2 * (strcmp(name, wanted) == 0) +
                              (strncmp(name, wanted, stem) == 0 && strchr(".", wanted[stem]))};
    int64_t fit = 0;
    for (int i = 0; i < COUNT_OF(merits); i++)
        fit = 64 * fit + merits[i];
    return fit;
}

// Label Studio puts eight hexadecimal digits before a name.
static const char *without_prefix(const char *name) {
    bool has_digits = strspn(name, "0123456789abcdef") == 8;
    return name + (!has_digits ? 0 : name[8] == '-' ? 9 : strncmp(name + 8, "__", 2) == 0 ? 10 : 0);
}

// `best` gets the image that fits best, and another that fits as well; or -1.
static bool find_image(Joiner *joiner, int file, const char *meant, bool is_sidecar, uint64_t key, int best[2]) {
    const char *names[] = {path_name(meant), without_prefix(path_name(meant))};
    int64_t most = -1;
    best[0] = best[1] = -1;
    if (!open_scope(joiner, key))
        return false;
    for (int i = 0; joiner->links && i < 1 + (names[1] != names[0]) && best[0] < 0; i++)
        EACH_LINK(link, joiner, stem_hash(key, names[i])) {
            int image = joiner->links[link].item;
            int64_t fit = fit_of(joiner->scan, file, meant, is_sidecar, key, image);
            if (fit > most)
                most = fit, best[0] = image, best[1] = -1;
            else if (fit == most && fit >= 0)
                best[1] = image;
        }
    return true;
}

static bool find_sidecars_images(Joiner *joiner) {
    Scan *scan = joiner->scan;
    for (int file = 0; file < scan->file_paths.count; file++) {
        FoundFile *found = &scan->files[file];
        const char *path = file_path(scan, file);
        uint64_t key = scan->folders[found->folder].key;
        Path meant;
        int best[2];
        if (found->is_used || !has_extension(path, ".txt .xml .json"))
            continue;
        if (!path_format(&meant, "%.*s", (int)(path_extension(path) - path), path) ||
            !find_image(joiner, file, meant.text, true, key, best))
            return false;
        found->image = best[0];
        found->rival = best[1];
        found->is_deep = best[0] >= 0 && scan->folders[scan->images[best[0]].folder].key != key;
    }
    return true;
}

static bool read_file_labels(void *context, int file, int worker) {
    (void)worker;
    Scan *scan = context;
    FoundFile *found = &scan->files[file];
    Labels *labels = labels_of(scan, file);
    labels->keypoints = scan->description->keypoints;
    return found->is_used || (found->is_nearby && found->image < 0) ||
           read_label_file(labels, file_path(scan, file), found->image >= 0,
                           found->statement.authority >= BY_DESCRIPTION, &found->read);
}

static bool claim(Scan *scan, int image, int file, int record) {
    if (!RESERVE(scan->claims, scan->claim_capacity, scan->claim_count + 1))
        return false;
    scan->claims[scan->claim_count] = (Claim){image, file, record, .order = (int)scan->claim_count};
    scan->claim_count++;
    scan->files[file].is_used = true;
    return true;
}

static bool add_ambiguity(Scan *scan, int file, int line, const int images[2]) {
    scan->files[file].is_used = true;
    return strings_format(scan->faults, "%s:%d: this could be meant for %s or for %s; rename or remove one of them",
                          file_path(scan, file), line, image_path(scan, images[1]), image_path(scan, images[0]));
}

// Two images of one name share a label file only if they are one picture.
static bool join_sidecar(Scan *scan, int file) {
    const FoundFile *found = &scan->files[file];
    int record = found->read.first_record, images[] = {found->image, found->rival};
    if (found->rival < 0 || !found->read.has_boxes)
        return claim(scan, found->image, file, record) && (found->rival < 0 || claim(scan, found->rival, file, record));
    return same_picture(image_path(scan, images[0]), image_path(scan, images[1]), scan->request->range)
               ? claim(scan, images[0], file, record) && claim(scan, images[1], file, record)
               : add_ambiguity(scan, file, 1, images);
}

// A path is relative to its file. Tools also write only a name, or the folders of another machine, so the name is then
// looked for among the images below the nearest folder that has any. A full path never leads out of a folder of images
// that the user named, which may be a copy.
static bool find_written(Joiner *joiner, int file, const char *written, int best[2]) {
    Scan *scan = joiner->scan;
    const FoundFile *found = &scan->files[file];
    Path own = path_folder(file_path(scan, file)), exact, meant;
    if (!path_join(&exact, own.text, written) || !path_join(&meant, own.text, written + (written[0] == '/')))
        return false;
    best[0] = find_path(scan, &scan->image_places, exact.text);
    best[1] = -1;
    if (best[0] >= 0)
        return true;
    bool may_leave = written[0] != '/' || found->statement.authority == BY_USER || joiner->link_count == 0;
    if (may_leave && strchr(written, '/') && has_image_extension(written) && path_exists(exact.text)) {
        int folder = add_folder(scan, path_folder(exact.text).text, -1);
        return folder >= 0 && (best[0] = add_image(scan, folder, exact.text)) >= 0;
    }
    uint64_t keys[MOST_KEYS];
    int count = keys_of(scan, path_folder(meant.text).text, keys);
    while (count > 1 && map_get(&joiner->chains, keys[count - 1]) < 0)
        count--;
    return find_image(joiner, file, meant.text, false, keys[count - 1], best);
}

static bool join_record(Joiner *joiner, int file, int record, bool *is_absent) {
    Scan *scan = joiner->scan;
    FoundFile *found = &scan->files[file];
    const Record *own = &labels_of(scan, file)->records[record];
    int best[2] = {-1, -1};
    if (own->image >= 0 && !find_written(joiner, file, strings_at(&labels_of(scan, file)->images, own->image), best))
        return false;
    *is_absent = best[0] < 0;
    if (best[0] < 0 || best[1] >= 0)
        return best[0] < 0 || add_ambiguity(scan, file, own->line, best);
    FoundImage *image = &scan->images[best[0]];
    Statement statement = found->statement;
    if (own->side != SIDE_NONE && (statement.authority < BY_DESCRIPTION || !statement.sides))
        statement = (Statement){1 << own->side, BY_FILE, -1};
    // The name of a file of labels never takes an image out of a validation folder.
    Side by_folder = scan->folders[image->folder].side;
    if (found->read.format == &LIST_FORMAT || own->side != SIDE_NONE || statement.authority != BY_FILE ||
        by_folder == SIDE_NONE || by_folder == SIDE_TRAIN)
        state_side(scan, &image->statement, statement);
    image->is_nearby = false;
    if (found->read.format != &LIST_FORMAT)
        return claim(scan, best[0], file, record);
    found->is_used = true;
    if (!image->order || statement.authority > BY_TRAINVAL)
        image->order = ++scan->ordered;
    return true;
}

static bool join_file(Joiner *joiner, int file) {
    Scan *scan = joiner->scan;
    const FoundFile *found = &scan->files[file];
    const LabelsOfFile *read = &found->read;
    if (!read->format || read->first_record == read->end_record ||
        (read->format == &LIST_FORMAT && !found->statement.sides && found->statement.authority != BY_USER))
        return true;
    if (read->format->is_sidecar && found->image >= 0)
        return join_sidecar(scan, file);
    const Labels *labels = labels_of(scan, file);
    const Record *first = NULL;
    size_t absent = 0;
    for (int record = read->first_record; record < read->end_record; record++) {
        bool is_absent;
        if (!join_record(joiner, file, record, &is_absent))
            return false;
        if (is_absent && absent++ == 0)
            first = &labels->records[record];
    }
    if (!first || read->format->is_sidecar || (!found->is_used && found->statement.authority != BY_USER))
        return true;
    if (!found->is_used)
        return fail("%s:%d: cannot find \"%.300s\", nor any other of its images; put them beside this file, or in a "
                    "folder images/ beside it or beside its folder",
                    file_path(scan, file), first->line, strings_at(&labels->images, first->image));
    bool ok = remark(scan, REMARK_ABSENT, file_path(scan, file), first->line);
    scan->remarks[REMARK_ABSENT] += absent - 1;
    return ok;
}

bool join_labels(Scan *scan) {
    Joiner joiner = {.scan = scan};
    int files = scan->file_paths.count;
    scan->parts = allocate((size_t)divide_up(files, FILES_PER_TASK), sizeof *scan->parts);
    bool ok = scan->parts != NULL;
    scan->part_count = ok ? (size_t)divide_up(files, FILES_PER_TASK) : 0;
    for (int folder = 0; ok && files > 0 && folder < scan->folder_paths.count; folder++) {
        uint64_t keys[MOST_KEYS];
        int count = scan->folders[folder].last_image < 0 ? 0 : keys_of(scan, folder_path(scan, folder), keys);
        for (int i = 0; ok && i < count; i++)
            ok = chain(&joiner, keys[i], folder);
    }
    ok = ok && find_sidecars_images(&joiner) &&
         team_try_each("reading labels", files, FILES_PER_TASK, read_file_labels, scan);
    if (ok)
        state_sides_of_files(scan);
    for (int file = 0; ok && file < files; file++)
        ok = join_file(&joiner, file);
    map_free(&joiner.chains);
    map_free(&joiner.opened);
    free(joiner.links);
    return ok;
}
