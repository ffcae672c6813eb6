#include "train/checkpoint.h"

#include "base/files.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { CHECKPOINT_VERSION = 1 };
static const char MAGIC[8] = {'T', 'R', 'A', 'I', 'N', 'C', 'K', 'P'};
// In the file's order, which also numbers the bits of Header.arrays.
static const State ARRAYS[] = {STATE_PARAMETERS, STATE_VELOCITY, STATE_SECOND_MOMENT, STATE_AVERAGE};

// The numbers of a RunState, in the file's order. Each takes 8 bytes there, whatever its size in the struct.
#define FIELD(name)                                                                                                    \
    { offsetof(RunState, name), sizeof((RunState){0}.name) }
static const struct {
    size_t offset, size;
} FIELDS[] = {FIELD(seed),
              FIELD(data_fingerprint),
              FIELD(starting_weights),
              FIELD(step),
              FIELD(optimiser_step),
              FIELD(seen),
              FIELD(averaging),
              FIELD(final_step),
              FIELD(loss),
              FIELD(average_loss),
              FIELD(seconds),
              FIELD(validated_step),
              FIELD(best_step),
              FIELD(validations_since_best),
              FIELD(best_score),
              FIELD(score.images),
              FIELD(score.k),
              FIELD(score.loss),
              FIELD(score.top1),
              FIELD(score.top_k),
              FIELD(score.map50),
              FIELD(score.map50_95)};

// Then a fingerprint for each layer, the arrays, and the CRC-32 of all before it.
typedef struct {
    char magic[8];
    uint64_t version, layer_count, arrays;
    uint64_t fields[COUNT_OF(FIELDS)];
    char schedule[SCHEDULE_TEXT_BYTES];
} Header;

_Static_assert(sizeof(Header) == 1232, "released checkpoints have this layout: add a version in place of changing it");

typedef struct {
    Engine *engine;
    const RunState *state;
} Contents;

static void write_summed(FILE *stream, const void *bytes, size_t size, uint32_t *checksum) {
    *checksum = (uint32_t)crc32_z(*checksum, bytes, size);
    fwrite(bytes, 1, size, stream);
}

static bool write_contents(FILE *stream, const void *context) {
    const Contents *contents = context;
    Engine *engine = contents->engine;
    const Network *network = engine->network;
    Header header = {.version = CHECKPOINT_VERSION, .layer_count = (uint64_t)network->layer_count};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    memcpy(header.schedule, contents->state->schedule, sizeof header.schedule);
    for (int i = 0; i < COUNT_OF(FIELDS); i++)
        memcpy(&header.fields[i], (const char *)contents->state + FIELDS[i].offset, FIELDS[i].size);
    for (int i = 0; i < COUNT_OF(ARRAYS); i++)
        header.arrays |= (uint64_t)engine->held[ARRAYS[i]] << i;
    uint32_t checksum = 0;
    write_summed(stream, &header, sizeof header, &checksum);
    for (int i = 0; i < network->layer_count; i++)
        write_summed(stream, &(uint64_t){layer_fingerprint(&network->layers[i])}, sizeof(uint64_t), &checksum);
    for (int i = 0; i < COUNT_OF(ARRAYS); i++)
        if (engine->held[ARRAYS[i]] &&
            !weights_write_array(network, stream, network->layer_count, engine_array(engine, ARRAYS[i]), &checksum))
            return false;
    fwrite(&checksum, sizeof checksum, 1, stream);
    return true;
}

bool checkpoint_write(const char *path, Engine *engine, const RunState *state) {
    return write_file(path, write_contents, &(Contents){engine, state});
}

static bool checksum_holds(FILE *stream, size_t size) {
    uint8_t piece[1 << 16];
    uint32_t checksum = 0, stored;
    if (size < sizeof(Header) + sizeof stored)
        return fail("it is cut short");
    for (size_t left = size - sizeof stored, count; left > 0; left -= count) {
        count = MIN(left, sizeof piece);
        if (fread(piece, 1, count, stream) != count)
            return fail("it cannot be read: %s", strerror(errno));
        checksum = (uint32_t)crc32_z(checksum, piece, count);
    }
    return (fread(&stored, sizeof stored, 1, stream) == 1 && stored == checksum) ||
           fail("its checksum is wrong, so it was cut short or changed");
}

static bool layers_match(FILE *stream, const Header *header, const Network *network) {
    const char *cfg = config_path(network->config);
    if (header->layer_count != (uint64_t)network->layer_count)
        return fail("it was made with other layers: %llu of them, and %s has %d",
                    (unsigned long long)header->layer_count, cfg, network->layer_count);
    for (int i = 0; i < network->layer_count; i++) {
        uint64_t fingerprint;
        if (fread(&fingerprint, sizeof fingerprint, 1, stream) != 1 ||
            fingerprint != layer_fingerprint(&network->layers[i]))
            return fail("it was made with other layers: layer %d of %s, a [%s], or the size of its input has changed",
                        i, cfg, network->layers[i].type->name);
    }
    return true;
}

static bool state_is_possible(const RunState *state) {
    const int64_t counts[] = {state->step,          state->optimiser_step, state->validated_step,
                              (int64_t)state->seen, state->best_step,      state->validations_since_best,
                              state->score.images,  state->score.k};
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] < 0 || counts[i] > INT64_MAX / 2)
            return false;
    return memchr(state->schedule, '\0', sizeof state->schedule) != NULL;
}

static CheckpointVerdict inspect_stream(FILE *stream, const Network *network, RunState *state) {
    struct stat status;
    Header header;
    if (!checksum_holds(stream, fstat(fileno(stream), &status) == 0 ? (size_t)status.st_size : 0))
        return CHECKPOINT_DAMAGED;
    if (fseeko(stream, 0, SEEK_SET) != 0 || fread(&header, sizeof header, 1, stream) != 1 ||
        memcmp(header.magic, MAGIC, sizeof MAGIC) != 0) {
        error_set("it is not a checkpoint");
        return CHECKPOINT_DAMAGED;
    }
    if (header.version != CHECKPOINT_VERSION) {
        error_set("it has version %llu of the format, and this trainer reads up to version %d; use a newer trainer",
                  (unsigned long long)header.version, CHECKPOINT_VERSION);
        return CHECKPOINT_REFUSED;
    }
    if (!layers_match(stream, &header, network))
        return CHECKPOINT_REFUSED;
    *state = (RunState){.score = {.detector = network->detector, .best_thresh = NAN, .best_f1 = NAN}};
    memcpy(state->schedule, header.schedule, sizeof header.schedule);
    for (int i = 0; i < COUNT_OF(FIELDS); i++)
        memcpy((char *)state + FIELDS[i].offset, &header.fields[i], FIELDS[i].size);
    size_t arrays = (size_t)__builtin_popcountll(header.arrays) * weights_array_bytes(network);
    if (!state_is_possible(state) || !(header.arrays & 1) || header.arrays >> COUNT_OF(ARRAYS) ||
        (size_t)(status.st_size - ftello(stream)) != arrays + sizeof(uint32_t)) {
        error_set("its header does not describe its contents");
        return CHECKPOINT_DAMAGED;
    }
    return CHECKPOINT_GOOD;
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
    Header header;
    if (fread(&header, sizeof header, 1, stream) != 1)
        return fail("cannot read: %s", strerror(errno));
    size_t offset = sizeof header + (size_t)network->layer_count * sizeof(uint64_t);
    uint32_t checksum = 0;
    for (int i = 0; i < COUNT_OF(ARRAYS); i++) {
        bool stored = header.arrays >> i & 1;
        loaded[ARRAYS[i]] = stored && engine->held[ARRAYS[i]];
        if (fseeko(stream, (off_t)offset, SEEK_SET) != 0)
            return fail("cannot read: %s", strerror(errno));
        if (loaded[ARRAYS[i]] && !weights_read_array(network, stream, engine_array(engine, ARRAYS[i]), &checksum))
            return false;
        offset += stored ? weights_array_bytes(network) : 0;
    }
    return true;
}

bool checkpoint_load(const char *path, Engine *engine, bool loaded[STATE_COUNT]) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return false;
    bool ok = load_arrays(stream, engine, loaded);
    fclose(stream);
    return ok || fail("%s: %s", path, error_message());
}
