#include "data/held_out.h"

#include "backends/math/random.h"
#include "base/checksum.h"
#include "base/lines.h"
#include "base/memory.h"
#include "base/team.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_LINE "# names "

static uint64_t hash_of(const char *text) {
    uint64_t hash = 0;
    for (; *text; text++)
        hash = random_at(hash, (unsigned char)*text);
    return hash;
}

// The image's folder and name, which stay the same wherever the data set lies. An IDX image has no folder of its own.
static uint64_t place_of(const Split *split, int image) {
    Path path = split_path(split, image);
    const char *own =
        split->catalog->idx ? path_name(path.text) : strings_at(&split->catalog->paths, split_member(split, image));
    const char *name = path_name(own), *slash = name > own ? memrchr(own, '/', (size_t)(name - 1 - own)) : NULL;
    return hash_of(slash ? slash + 1 : own);
}

static uint64_t name_of(const Split *split, int image) {
    return hash_of(path_name(split_path(split, image).text));
}

// A file that cannot be read has the checksum of an empty one.
static uint32_t checksum_of(const Split *split, int image) {
    const Idx *idx = split->catalog->idx;
    uint8_t piece[1 << 16];
    if (idx) {
        uint8_t *pixels = allocate(idx->item_bytes, 1);
        bool read = pixels && idx_read(idx, split_member(split, image), 1, pixels);
        uint32_t checksum = read ? checksum_add(0, pixels, idx->item_bytes) : 0;
        free(pixels);
        return checksum;
    }
    uint32_t checksum = 0;
    FILE *stream = open_ordinary_file(split_path(split, image).text);
    for (size_t size; stream && (size = fread(piece, 1, sizeof piece, stream)) > 0;)
        checksum = checksum_add(checksum, piece, size);
    if (stream)
        fclose(stream);
    return checksum;
}

static uint64_t source_of(const Split *split) {
    Path full;
    return hash_of(realpath(split->catalog->source.text, full.text) ? full.text : split->catalog->source.text);
}

typedef struct {
    const Split *train, *held_out;
    uint32_t *checksums, names_checksum;
} Writing;

static void take_checksum(void *context, int image, int worker) {
    (void)worker;
    const Writing *writing = context;
    writing->checksums[image] = checksum_of(writing->held_out, image);
}

static bool write_lines(FILE *stream, const void *context) {
    const Writing *writing = context;
    fputs(RECORD_MARK " of the images that this run held out and trained on. `trainer eval` reads it.\n", stream);
    fprintf(stream, NAMES_LINE "%" PRIx32 "\n", writing->names_checksum);
    if (!writing->held_out)
        fprintf(stream, "all %" PRIx64 "\n", source_of(writing->train));
    for (int i = 0; writing->held_out && i < writing->held_out->size; i++) {
        Path path = split_path(writing->held_out, i);
        fprintf(stream, "held-out %" PRIx64 " %" PRIx64 " %" PRIx32 " %.*s\n", place_of(writing->held_out, i),
                name_of(writing->held_out, i), writing->checksums[i], (int)strcspn(path.text, "\r\n"), path.text);
    }
    for (int i = 0; writing->held_out && i < writing->train->size; i++)
        fprintf(stream, "trained %" PRIx64 "\n", place_of(writing->train, i));
    return true;
}

bool record_write(const char *path, const Split *train, const Split *held_out, uint32_t names_checksum) {
    int count = held_out ? held_out->size : 0;
    Writing writing = {train, held_out, allocate((size_t)count, sizeof(uint32_t)), names_checksum};
    if (writing.checksums)
        team_run("record", count, take_checksum, &writing);
    bool ok = writing.checksums && write_file(path, write_lines, &writing);
    free(writing.checksums);
    return ok;
}

static bool read_names_line(void *checksum, char *line, int number) {
    if (strncmp(line, NAMES_LINE, strlen(NAMES_LINE)) == 0)
        *(uint32_t *)checksum = (uint32_t)strtoul(line + strlen(NAMES_LINE), NULL, 16);
    return number < 2;
}

uint32_t recorded_names_checksum(const char *path) {
    uint32_t checksum = 0;
    (void)read_lines(path, read_names_line, &checksum);
    return checksum;
}

// One sorted set holds all that a record says. A fact is a hash, mixed with what is said of it.
typedef enum { FACT_ALL, FACT_TRAINED, FACT_HELD_PLACE, FACT_HELD_NAME, FACT_HELD_BYTES } FactKind;

typedef struct {
    uint64_t *facts;
    size_t count, capacity;
    const Split *split;
    RecordedUses *found;
    bool trained_on_all;
} Reading;

static bool add_fact(Reading *reading, FactKind kind, uint64_t hash) {
    if (!RESERVE(reading->facts, reading->capacity, reading->count + 1))
        return false;
    reading->facts[reading->count++] = random_at(hash, kind);
    return true;
}

static int compare_facts(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool has_fact(const Reading *reading, FactKind kind, uint64_t hash) {
    return bsearch(&(uint64_t){random_at(hash, kind)}, reading->facts, reading->count, sizeof(uint64_t), compare_facts);
}

static bool read_line(void *context, char *line, int number) {
    (void)number;
    Reading *reading = context;
    const char *word = strsep(&line, " ");
    uint64_t numbers[3];
    int count = 0;
    for (char *end; line && count < COUNT_OF(numbers) && (numbers[count] = strtoull(line, &end, 16), end > line);
         count++)
        line = end;
    if (count == 1 && (strcmp(word, "all") == 0 || strcmp(word, "trained") == 0))
        return add_fact(reading, word[0] == 'a' ? FACT_ALL : FACT_TRAINED, numbers[0]);
    if (count < 3 || strcmp(word, "held-out") != 0)
        return word[0] == '#' || fail("this record of the run's split is damaged; restore it, or pass --all");
    reading->found->recorded_held_out++;
    return add_fact(reading, FACT_HELD_PLACE, numbers[0]) && add_fact(reading, FACT_HELD_NAME, numbers[1]) &&
           add_fact(reading, FACT_HELD_BYTES, random_at(numbers[1], numbers[2]));
}

// A held-out image is still known in another folder, since that is how a wrong label is corrected.
static void find_use(void *context, int image, int worker) {
    (void)worker;
    const Reading *reading = context;
    uint64_t place = place_of(reading->split, image), name = name_of(reading->split, image);
    bool was_held = has_fact(reading, FACT_HELD_PLACE, place);
    bool was_trained = reading->trained_on_all || has_fact(reading, FACT_TRAINED, place);
    bool is_held = (was_held || !was_trained) && has_fact(reading, FACT_HELD_NAME, name) &&
                   has_fact(reading, FACT_HELD_BYTES, random_at(name, checksum_of(reading->split, image)));
    reading->found->uses[image] = is_held ? USE_HELD_OUT : was_held || was_trained ? USE_TRAINED : USE_NONE;
}

bool record_read(const char *path, const Split *split, RecordedUses *found) {
    *found = (RecordedUses){.uses = allocate((size_t)split->size, 1)};
    Reading reading = {.split = split, .found = found};
    bool ok = found->uses && read_lines(path, read_line, &reading);
    if (ok && reading.count == 0)
        ok = fail("%s: this record of the run's split is empty; restore it, or pass --all", path);
    if (ok) {
        qsort(reading.facts, reading.count, sizeof *reading.facts, compare_facts);
        reading.trained_on_all = has_fact(&reading, FACT_ALL, source_of(split));
        team_run("record", split->size, find_use, &reading);
        for (int i = 0; i < split->size; i++)
            found->counts[found->uses[i]]++;
    }
    free(reading.facts);
    return ok;
}
