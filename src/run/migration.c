#include "run/migration.h"

#include "backends/math/random.h"
#include "base/checksum.h"
#include "base/csv.h"
#include "base/ledger.h"
#include "base/lines.h"
#include "base/map.h"
#include "base/memory.h"
#include "loader/loader.h"
#include "report/page.h"
#include "run/checkpoint.h"
#include "run/record.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Data *data;
    const Index *index;
    Side *sides;
    uint64_t seed, fingerprint; // from the checkpoint
    double scored;              // the images of its last validation
    // From a .split file of version 1. A fact is a hash, mixed with what is said of it.
    Map facts;
    int trained, held;
} OldRun;

enum { FACT_TRAINED, FACT_HELD };

static uint64_t old_hash(const char *text) {
    uint64_t hash = 0;
    for (; *text; text++)
        hash = random_at(hash, (unsigned char)*text);
    return hash;
}

static bool read_old_line(void *context, char *line, int number) {
    (void)number;
    OldRun *run = context;
    const char *word = strsep(&line, " ");
    uint64_t numbers[3];
    int count = 0;
    for (char *end; line && count < COUNT_OF(numbers) && (numbers[count] = strtoull(line, &end, 16), end > line);
         count++)
        line = end;
    if (count == 1 && strcmp(word, "trained") == 0)
        return run->trained++, map_put(&run->facts, random_at(numbers[0], FACT_TRAINED), 0);
    if (count == 3 && strcmp(word, "held-out") == 0)
        return run->held++, map_put(&run->facts, random_at(numbers[1], FACT_HELD), 0) &&
                                map_put(&run->facts, random_at(numbers[1], numbers[2] + 2), 0) &&
                                map_put(&run->facts, random_at(numbers[0], FACT_HELD), 0);
    return word[0] == '#' || strcmp(word, "all") == 0 ||
           fail("this record of a split is damaged; restore it, or remove it");
}

static uint32_t old_checksum(const Index *index, const Entry *entry) {
    const Idx *idx = entry_idx(index, entry);
    size_t size = idx ? idx->item_bytes : 0;
    uint8_t *bytes = idx ? allocate(size, 1) : read_file(entry_path(index, entry).text, MAX_IMAGE_FILE_BYTES, &size);
    uint32_t checksum = bytes && (!idx || idx_read(idx, entry->image, 1, bytes)) ? checksum_add(0, bytes, size) : 0;
    free(bytes);
    return checksum;
}

static bool has_fact(const OldRun *run, uint64_t hash, uint64_t kind) {
    return map_get(&run->facts, random_at(hash, kind)) >= 0;
}

// Version 1 knew a training image by its folder and name, or by its name alone at the top of the data. It knew a
// held-out one by its name and its bytes. Returns the number of training images.
static int follow_old_record(OldRun *run) {
    int trained = 0;
    for (int i = 0; i < run->index->size; i++) {
        const Entry *entry = &run->index->entries[i];
        Path path = entry_path(run->index, entry);
        const char *name = path_name(path.text),
                   *folder = name > path.text ? memrchr(path.text, '/', (size_t)(name - 1 - path.text)) : NULL;
        uint64_t own = old_hash(name), place = old_hash(folder ? folder + 1 : path.text);
        bool was_trained = has_fact(run, place, FACT_TRAINED), was_held = has_fact(run, place, FACT_HELD);
        if (!was_trained && !was_held)
            was_trained = has_fact(run, own, FACT_TRAINED);
        bool is_held = (was_held || !was_trained) && has_fact(run, own, FACT_HELD) &&
                       has_fact(run, own, old_checksum(run->index, entry) + 2ULL);
        run->sides[i] = is_held ? SIDE_VAL : was_trained ? SIDE_TRAIN : SIDE_NONE;
        trained += run->sides[i] == SIDE_TRAIN;
    }
    return trained;
}

static bool was_listed(const Index *index, const Entry *entry) {
    return !index->paths.count || entry->line ||
           !has_extension(strings_at(&index->paths, entry->image), ".ppm .pgm .pnm");
}

// The first release took train/ and the first of val/, valid/, validation/ and test/, at the top or in a detector's
// images/. Without train/ it took the whole folder.
static void take_first_release_folders(OldRun *run) {
    static const char *const folders[] = {"train/", "val/", "valid/", "validation/", "test/"};
    enum { OTHER = COUNT_OF(folders), OUTSIDE };
    const Index *index = run->index;
    bool has_top = false, present[OUTSIDE + 1] = {false};
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < index->size; i++) {
            const char *path = strings_at(&index->paths, index->entries[i].image) + index->entries[i].root;
            bool in_top = index->detector && is_listed("images JPEGImages", path, strcspn(path, "/"));
            has_top |= in_top;
            path += in_top ? strcspn(path, "/") + 1 : 0;
            int kind = 0;
            while (kind < OTHER && strncasecmp(path, folders[kind], strlen(folders[kind])) != 0)
                kind++;
            run->sides[i] = (Side)(has_top && !in_top ? OUTSIDE : kind);
            present[run->sides[i]] |= pass && (kind > 0 || index->detector || strchr(path + strlen(folders[0]), '/'));
        }
    int valid = 1;
    while (valid < OTHER && !present[valid])
        valid++;
    for (int i = 0; i < index->size; i++) {
        int kind = run->sides[i];
        run->sides[i] = kind == OUTSIDE                  ? SIDE_NONE
                        : !present[0] || kind == 0       ? SIDE_TRAIN
                        : kind == valid && valid < OTHER ? SIDE_VAL
                                                         : SIDE_NONE;
    }
}

// A tenth of each class, or of a detector's images, by their place in the walk.
static bool hold_out_by_seed(OldRun *run, const Split *train) {
    struct {
        int size, seen;
    } *groups = allocate((size_t)run->data->classes, sizeof *groups);
    for (int pass = 0; groups && pass < 2; pass++)
        for (int i = 0; i < train->size; i++) {
            int label = run->index->detector ? 0 : split_truths(train, i, &(int){0})->label, size = groups[label].size;
            groups[label].size += pass == 0;
            if (pass == 1 && size >= 2 &&
                shuffled(random_stream(run->seed, RANDOM_SPLIT, (uint64_t)label).key, groups[label].seen++, size) <
                    MAX(1, (size + 5) / 10))
                run->sides[train->members[i]] = SIDE_VAL;
        }
    free(groups);
    return groups != NULL;
}

static int by_image(const void *left, const void *right, void *entries) {
    return ((const Entry *)entries)[*(const int *)left].image - ((const Entry *)entries)[*(const int *)right].image;
}

// `*fingerprint` is 0 without training images.
// NOLINTNEXTLINE(misc-no-recursion): It calls itself once, without `holds_out`.
static bool weigh_training(OldRun *run, bool in_walk_order, bool holds_out, uint64_t *fingerprint) {
    Split *train = NULL;
    *fingerprint = 0;
    for (int i = 0; i < run->index->size; i++)
        if (!was_listed(run->index, &run->index->entries[i]) ||
            (!run->index->detector && !run->index->entries[i].objects))
            run->sides[i] = SIDE_NONE;
    bool ok = split_open(run->index, run->sides, SIDE_TRAIN, &train);
    if (ok && train && in_walk_order)
        qsort_r(train->members, (size_t)train->size, sizeof(int), by_image, run->index->entries);
    if (ok && train && holds_out && !memchr(run->sides, SIDE_VAL, (size_t)run->index->size))
        ok = hold_out_by_seed(run, train) && weigh_training(run, in_walk_order, false, fingerprint);
    else if (ok && train)
        ok = split_fingerprint(train, fingerprint);
    split_close(train);
    return ok;
}

// A run without a list of its images is tried with the first release's folders and with today's sides, and its
// checkpoint says which is right. Where today's labels differ from what that release read, it cannot, and the way of
// the release that began the run counts.
static bool find_old_sides(OldRun *run, bool by_first_release, bool *found) {
    const Index *index = run->index;
    bool is_folder_data =
        index->paths.count > 0 && index->lists.count == 0 && run->data->source.sources[SIDE_NONE].count > 0;
    for (int attempt = 0; attempt < 3 && !*found; attempt++) {
        bool by_folders = is_folder_data && by_first_release == (attempt != 1);
        uint64_t fingerprint;
        for (int i = 0; i < index->size; i++)
            run->sides[i] = index->entries[i].side == SIDE_TEST ? SIDE_NONE : index->entries[i].side;
        if (by_folders)
            take_first_release_folders(run);
        if (!weigh_training(run, by_folders, by_first_release && run->data->source.hold_out, &fingerprint))
            return false;
        int held = 0;
        for (int i = 0; i < index->size; i++)
            held += run->sides[i] == SIDE_VAL;
        bool is_likely = run->data->was_mended && (run->scored > 0 ? held == run->scored : run->data->request.train);
        *found = fingerprint == run->fingerprint || (attempt == 2 && is_likely);
    }
    return true;
}

static bool make_record(OldRun *run, bool is_whole, SplitRecord *record) {
    const Index *index = run->index;
    *record = (SplitRecord){.seed = run->seed, .is_fixed = true, .fingerprints = {run->fingerprint}};
    bool ok = weigh_training(run, false, false, &record->fingerprints[1]) &&
              identify(index, NULL, &(Pictures){0}, NULL, &record->pictures);
    // The checkpoint then refuses the data, unless its own fingerprint matches.
    record->fingerprints[0] = is_whole ? run->fingerprint : record->fingerprints[1];
    for (int i = 0; ok && i < index->size; i++) {
        record->pictures.items[i].side = run->sides[i];
        ok = strings_add(&record->pictures.paths, path_name(entry_path(index, &index->entries[i]).text));
    }
    return ok;
}

// Earlier releases knew their own files by a mark near the start.
static bool has_mark(const char *path, const char *mark) {
    char start[1 << 16];
    FILE *stream = open_ordinary_file(path);
    size_t size = stream ? fread(start, 1, sizeof start, stream) : 0;
    if (stream)
        fclose(stream);
    return memmem(start, size, mark, strlen(mark));
}

static bool migrate(const char *prefix, const char *split, OldRun *run, SplitRecord *record) {
    cJSON *header = read_run_identity(prefix, &run->seed, &run->fingerprint) ? read_run_header(prefix) : NULL;
    const cJSON *state = cJSON_GetObjectItem(header, "state");
    run->scored = json_number(state, "score.images");
    bool has_record = has_mark(split, RECORD_MARK), found = false;
    bool by_first_release = !has_record || json_number(state, "began_as_released") > 0;
    bool is_old = header && (has_record || !cJSON_HasObjectItem(header, "release"));
    cJSON_Delete(header);
    if (has_record && !read_lines(split, read_old_line, run))
        return false;
    if (run->held > 0 && run->trained == 0)
        return fail("%s: this record of a split is cut short; restore it, or remove it", split);
    if (run->held > 0) {
        int trained = follow_old_record(run);
        bool knows_any = trained > 0 || memchr(run->sides, SIDE_VAL, (size_t)run->index->size);
        uint64_t fingerprint;
        return !knows_any ||
               (weigh_training(run, true, false, &fingerprint) &&
                make_record(run, fingerprint == run->fingerprint || (trained == run->trained && run->data->was_mended),
                            record));
    }
    if (is_old && !find_old_sides(run, by_first_release, &found))
        return false;
    return !found || make_record(run, true, record);
}

bool recall_split(const char *prefix, const Data *data, bool only_binding, SplitRecord *record) {
    Path split = plain_or_spare(prefix, ".split");
    RecordOutcome outcome = record_read(split.text, only_binding, record);
    if (outcome != RECORD_ABSENT)
        return outcome == RECORD_READ;
    OldRun run = {data, &data->index, .sides = allocate((size_t)data->index.size, sizeof(Side))};
    bool ok = run.sides && migrate(prefix, split.text, &run, record);
    map_free(&run.facts);
    free(run.sides);
    return ok;
}

// The first release kept its figures only in its page.
static cJSON *read_old_figures(const char *prefix) {
    enum { MOST_PAGE_BYTES = 1 << 28 };
    Path page = plain_or_spare(prefix, ".html");
    cJSON *figures = json_read(plain_or_spare(prefix, ".report.json").text);
    char *text =
        !figures && has_mark(page.text, PAGE_MARK) ? (char *)read_file(page.text, MOST_PAGE_BYTES, &(size_t){0}) : NULL;
    const char *start = text ? strstr(text, PAGE_MARK) : NULL;
    figures = start ? cJSON_Parse(start + strlen(PAGE_MARK)) : figures;
    free(text);
    if (cJSON_IsArray(cJSON_GetObjectItem(figures, "jobs")))
        return figures;
    cJSON_Delete(figures);
    return cJSON_CreateObject();
}

cJSON *recall_record(const char *prefix) {
    static const char *const marks[][2] = {
        {".csv", CSV_HISTORY_COLUMNS}, {".html", PAGE_MARK}, {".split", RECORD_MARK}, {".report.json", "\"jobs\":"}};
    cJSON *record = record_load(prefix);
    if (record)
        return record;
    record = read_old_figures(prefix);
    for (int i = 0; i < COUNT_OF(marks); i++) {
        Path path = plain_or_spare(prefix, marks[i][0]);
        if (has_mark(path.text, marks[i][1]))
            record_add_file(record, path.text + strlen(prefix));
    }
    return record;
}
