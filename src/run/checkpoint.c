#include "run/checkpoint.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "base/write.h"
#include "run/checkpoint_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { CHECKPOINT_VERSION = 2, MOST_HEADER_BYTES = 16 << 20 };

// Then the header's length, the header, the arrays, and the CRC-32 of all before it.
typedef struct {
    char mark[sizeof CHECKPOINT_MARK - 1];
    uint64_t version;
} Opening;

typedef struct {
    Engine *engine;
    const char *header;
} Contents;

static void write_summed(FILE *stream, const void *bytes, size_t size, uint32_t *checksum) {
    *checksum = checksum_add(*checksum, bytes, size);
    fwrite(bytes, 1, size, stream);
}

static bool write_contents(FILE *stream, const void *context) {
    const Contents *contents = context;
    Engine *engine = contents->engine;
    const Network *network = engine->network;
    Opening opening = {.version = CHECKPOINT_VERSION};
    memcpy(opening.mark, CHECKPOINT_MARK, sizeof opening.mark);
    uint64_t length = strlen(contents->header);
    uint32_t checksum = 0;
    write_summed(stream, &opening, sizeof opening, &checksum);
    write_summed(stream, &length, sizeof length, &checksum);
    write_summed(stream, contents->header, length, &checksum);
    for (State array = 0; array < STATE_COUNT; array++)
        if (engine->held[array] && CHECKPOINT_ARRAYS[array] &&
            !weights_write_array(network, stream, network->layer_count, engine_array(engine, array), &checksum))
            return false;
    fwrite(&checksum, sizeof checksum, 1, stream);
    return true;
}

bool checkpoint_write(const char *path, Engine *engine, const RunState *state) {
    cJSON *header = header_of(engine->network, state, engine->held);
    char *text = json_text(header, false);
    cJSON_Delete(header);
    bool ok = text && write_file(path, write_contents, &(Contents){engine, text});
    free(text);
    return ok;
}

static size_t size_of(FILE *stream) {
    struct stat status;
    return fstat(fileno(stream), &status) == 0 ? (size_t)status.st_size : 0;
}

static bool checksum_holds(FILE *stream, size_t size) {
    uint8_t piece[1 << 16];
    uint32_t checksum = 0, stored;
    if (size < sizeof(Opening) + sizeof stored)
        return fail("it is cut short");
    for (size_t left = size - sizeof stored, count; left > 0; left -= count) {
        count = MIN(left, sizeof piece);
        if (fread(piece, 1, count, stream) != count)
            return fail("it cannot be read: %s", strerror(errno));
        checksum = checksum_add(checksum, piece, count);
    }
    return (fread(&stored, sizeof stored, 1, stream) == 1 && stored == checksum) ||
           fail("its checksum is wrong, so it was cut short or changed");
}

// Leaves the stream at the first array. `*version` is 0 for a file that is no checkpoint.
static cJSON *read_header(FILE *stream, uint64_t *version) {
    Opening opening;
    uint64_t length;
    bool marked = fseeko(stream, 0, SEEK_SET) == 0 && fread(&opening, sizeof opening, 1, stream) == 1 &&
                  memcmp(opening.mark, CHECKPOINT_MARK, sizeof opening.mark) == 0;
    *version = marked ? opening.version : 0;
    if (*version == 1)
        return header_from_version_1(stream);
    if (*version != CHECKPOINT_VERSION || fread(&length, sizeof length, 1, stream) != 1 || length > MOST_HEADER_BYTES)
        return NULL;
    char *text = allocate(length + 1, 1);
    cJSON *header = text && fread(text, 1, length, stream) == length ? cJSON_Parse(text) : NULL;
    free(text);
    return header;
}

// Its place among the file's arrays, or -1.
static int place_of(const cJSON *header, State array) {
    int place = 0;
    const cJSON *names = cJSON_GetObjectItem(header, "arrays");
    EACH_JSON(name, names) {
        if (CHECKPOINT_ARRAYS[array] && cJSON_IsString(name) &&
            strcmp(name->valuestring, CHECKPOINT_ARRAYS[array]) == 0)
            return place;
        place++;
    }
    return -1;
}

static CheckpointVerdict inspect_header(const cJSON *header, size_t bytes_left, const Network *network,
                                        RunState *state) {
    if (header && !header_fits(header, network))
        return CHECKPOINT_REFUSED;
    size_t arrays = (size_t)cJSON_GetArraySize(cJSON_GetObjectItem(header, "arrays")) * weights_array_bytes(network);
    if (header_state(header, network, state) && place_of(header, STATE_PARAMETERS) >= 0 &&
        bytes_left == arrays + sizeof(uint32_t))
        return CHECKPOINT_GOOD;
    error_set("its header does not describe its contents");
    return CHECKPOINT_DAMAGED;
}

static CheckpointVerdict inspect_stream(FILE *stream, const Network *network, RunState *state) {
    size_t size = size_of(stream);
    if (!checksum_holds(stream, size))
        return CHECKPOINT_DAMAGED;
    uint64_t version;
    cJSON *header = read_header(stream, &version);
    if (version > CHECKPOINT_VERSION) {
        error_set("it has version %llu of the format, and this trainer reads up to version %d; use a newer trainer",
                  (unsigned long long)version, CHECKPOINT_VERSION);
        return CHECKPOINT_REFUSED;
    }
    CheckpointVerdict verdict = inspect_header(header, size - (size_t)ftello(stream), network, state);
    cJSON_Delete(header);
    return verdict;
}

CheckpointVerdict checkpoint_inspect(const char *path, const Network *network, RunState *state) {
    FILE *stream = fopen(path, "rbe");
    if (!stream) {
        error_set("it cannot be opened: %s", strerror(errno));
        return CHECKPOINT_REFUSED;
    }
    CheckpointVerdict verdict = inspect_stream(stream, network, state);
    fclose(stream);
    return verdict;
}

static bool load_arrays(FILE *stream, Engine *engine, bool loaded[STATE_COUNT]) {
    const Network *network = engine->network;
    cJSON *header = read_header(stream, &(uint64_t){0});
    off_t start = ftello(stream);
    bool ok = header || fail("cannot read its header again");
    for (State array = 0; ok && array < STATE_COUNT; array++) {
        int place = place_of(header, array);
        loaded[array] = place >= 0 && engine->held[array];
        if (loaded[array] && fseeko(stream, start + place * (off_t)weights_array_bytes(network), SEEK_SET) != 0)
            ok = fail("cannot read: %s", strerror(errno));
        else if (loaded[array])
            ok = weights_read_array(network, stream, engine_array(engine, array), &(uint32_t){0});
    }
    cJSON_Delete(header);
    return ok;
}

bool checkpoint_load(const char *path, Engine *engine, bool loaded[STATE_COUNT]) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return false;
    bool ok = load_arrays(stream, engine, loaded);
    fclose(stream);
    return ok || fail("%s: %s", path, error_message());
}

static cJSON *checkpoint_read_header(const char *path) {
    FILE *stream = open_ordinary_file(path);
    cJSON *header = stream ? read_header(stream, &(uint64_t){0}) : NULL;
    if (stream)
        fclose(stream);
    return header;
}

bool checkpoint_is_whole(const char *path) {
    FILE *stream = open_ordinary_file(path);
    bool is_whole = stream && checksum_holds(stream, size_of(stream));
    if (stream)
        fclose(stream);
    return is_whole;
}

bool has_checkpoint(const char *prefix) {
    return path_exists(path_with_suffix(prefix, ".checkpoint").text) ||
           path_exists(path_with_suffix(prefix, ".checkpoint.previous").text);
}

cJSON *read_run_header(const char *prefix) {
    cJSON *header = checkpoint_read_header(path_with_suffix(prefix, ".checkpoint").text);
    return header ? header : checkpoint_read_header(path_with_suffix(prefix, ".checkpoint.previous").text);
}

bool read_run_identity(const char *prefix, uint64_t *seed, uint64_t *fingerprint) {
    cJSON *header = read_run_header(prefix);
    const cJSON *state = cJSON_GetObjectItem(header, "state");
    if (state) {
        *seed = strtoull(json_string(state, "seed"), NULL, 16);
        *fingerprint = strtoull(json_string(state, "data_fingerprint"), NULL, 16);
    }
    cJSON_Delete(header);
    return state != NULL;
}
