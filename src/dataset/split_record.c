// Reads and writes .split files.
#include "base/lines.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/write.h"
#include "dataset/split.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_LINE RECORD_MARK " of a split, version 2"
static const char DIGITS[] = "0123456789abcdef";

typedef struct {
    const Index *index;
    const SplitRecord *record;
} Writing;

static bool write_lines(FILE *stream, const void *context) {
    const Writing *writing = context;
    const SplitRecord *record = writing->record;
    const Pictures *pictures = &record->pictures;
    bool binding = record->is_fixed;
    size_t count = 0;
    for (size_t i = 0; i < pictures->count; i++)
        binding |= pictures->items[i].is_inherited;
    fprintf(stream, FIRST_LINE "\nstart %d %d %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", binding, record->is_fixed,
            record->seed, record->fingerprints[0], record->fingerprints[1]);
    for (int i = 0; i < (int)pictures->count; i++) {
        const Picture *picture = &pictures->items[i];
        const Index *index = writing->index;
        if (picture->side == SIDE_NONE && !picture->is_inherited && !record->is_fixed)
            continue;
        char thumbnail[2 * THUMBNAIL_BYTES + 1] = "";
        for (int j = 0; j < 2 * THUMBNAIL_BYTES && index->paths.count; j++)
            thumbnail[j] = DIGITS[picture->thumbnail[j / 2] >> (j % 2 ? 0 : 4) & 15];
        Path path = {""};
        if (i < index->size)
            path = entry_path(index, &index->entries[i]);
        const char *name = i >= index->size     ? strings_at(&pictures->paths, i - index->size)
                           : index->paths.count ? path.text + index->entries[i].root
                                                : path_name(path.text);
        fprintf(stream, "%s %d %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " x%s %.*s\n", SIDE_NAMES[picture->side],
                picture->is_inherited + 2 * picture->is_gone, picture->place, picture->stamp, picture->content,
                picture->variant, thumbnail, (int)strcspn(name, "\r\n"), name);
        count++;
    }
    fprintf(stream, "end %zx\n", count);
    return true;
}

bool record_write(const char *path, const Index *index, const SplitRecord *record) {
    return write_file(path, write_lines, &(Writing){index, record});
}

typedef struct {
    SplitRecord *record;
    bool only_binding, is_ours, is_whole;
} Reading;

static bool damaged(void) {
    return fail("this record of a split is cut short or damaged; restore it, or remove it");
}

static bool add_picture(Pictures *pictures, Side side, const uint64_t numbers[5], const char *rest) {
    Picture picture = {numbers[1],
                       numbers[2],
                       numbers[3],
                       numbers[4],
                       .side = side,
                       .is_inherited = numbers[0] & 1,
                       .is_gone = numbers[0] & 2};
    size_t digits = strncmp(rest, " x", 2) == 0 ? strspn(rest += 2, DIGITS) : 1;
    if (digits % (2 * (size_t)THUMBNAIL_BYTES) != 0 || digits > 2 * (size_t)THUMBNAIL_BYTES)
        return damaged();
    for (size_t i = 0; i < digits; i++)
        picture.thumbnail[i / 2] =
            (uint8_t)(16 * picture.thumbnail[i / 2] + (rest[i] <= '9' ? rest[i] - '0' : rest[i] - 'a' + 10));
    if (!RESERVE(pictures->items, pictures->capacity, pictures->count + 1) ||
        !strings_add(&pictures->paths, rest + digits + (rest[digits] == ' ')))
        return false;
    pictures->items[pictures->count++] = picture;
    return true;
}

// It also fails to stop the reading early.
static bool read_line(void *context, char *line, int number) {
    Reading *reading = context;
    SplitRecord *record = reading->record;
    if (number == 1 || !reading->is_ours)
        return reading->is_ours = strcmp(line, FIRST_LINE) == 0;
    if (line[0] == '#')
        return true;
    const char *word = strsep(&line, " ");
    uint64_t numbers[5];
    int count = 0;
    for (char *end; line && count < COUNT_OF(numbers) && (numbers[count] = strtoull(line, &end, 16), end > line);
         count++)
        line = end;
    for (int side = 0; side <= SIDE_NONE && count == COUNT_OF(numbers); side++)
        if (strcmp(word, SIDE_NAMES[side]) == 0)
            return add_picture(&record->pictures, (Side)side, numbers, line);
    if (count == 1 && strcmp(word, "end") == 0)
        return (reading->is_whole = numbers[0] == record->pictures.count) || damaged();
    if (count < COUNT_OF(numbers) || strcmp(word, "start") != 0)
        return damaged();
    *record = (SplitRecord){record->pictures, numbers[2], numbers[1] != 0, {numbers[3], numbers[4]}};
    reading->is_whole = reading->only_binding && !numbers[0];
    return !reading->is_whole;
}

RecordOutcome record_read(const char *path, bool only_binding, SplitRecord *record) {
    Reading reading = {record, only_binding, false, false};
    FILE *stream = path_exists(path) ? open_to_read(path) : NULL;
    if (!stream)
        return path_exists(path) ? RECORD_FAILED : RECORD_ABSENT;
    bool read = read_stream_lines(stream, path, read_line, &reading);
    fclose(stream);
    if (reading.is_whole || !reading.is_ours)
        return reading.is_whole ? RECORD_READ : RECORD_ABSENT;
    if (read && !damaged())
        error_set("%s: %s", path, error_message());
    return RECORD_FAILED;
}

bool record_merge(SplitRecord *record, SplitRecord *more, RecordRole role) {
    Pictures *all = &record->pictures;
    for (size_t i = 0; i < more->pictures.count; i++) {
        Picture *picture = &more->pictures.items[i];
        picture->is_settled = role != RECORD_OF_WEIGHTS && !more->is_fixed;
        picture->is_inherited = role != RECORD_RESTARTED &&
                                (picture->is_inherited || (role == RECORD_OF_WEIGHTS && picture->side == SIDE_TRAIN));
    }
    if (role == RECORD_OWN && all->count == 0) {
        pictures_free(all);
        *record = *more;
        *more = (SplitRecord){0};
        return true;
    }
    bool ok = RESERVE(all->items, all->capacity, all->count + more->pictures.count) &&
              strings_add_all(&all->paths, &more->pictures.paths);
    for (size_t i = 0; ok && i < more->pictures.count; i++)
        all->items[all->count++] = more->pictures.items[i];
    pictures_free(&more->pictures);
    return ok;
}

bool merge_project(SplitRecord *record, const char *path, bool only_binding) {
    SplitRecord more = {0};
    bool ok = record_read(path, only_binding, &more) != RECORD_FAILED;
    more.is_fixed = false; // A run whose folder is the project's has this file too.
    ok = ok && record_merge(record, &more, RECORD_OWN);
    pictures_free(&more.pictures);
    return ok;
}
