#include "run/model_file.h"

#include "base/memory.h"
#include "base/write.h"
#include "formats/pretrained.h"
#include "formats/weights.h"
#include "trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MODEL_VERSION = 1, HASH_DIGITS = 16, MOST_HASHED_IMAGES = 5000000 };
static const char *const HASH_KEYS[] = {[SIDE_TRAIN] = "training_images", [SIDE_VAL] = "validation_images"};

// The format allows only text in its metadata.
static void add_as_text(cJSON *metadata, const char *key, const cJSON *value) {
    char *text = value ? json_text(value, false) : NULL;
    if (value)
        json_add_string(metadata, key, text); // NULL counts as a lack of memory.
    free(text);
}

// A model is handed on, so it gets neither the names of the images nor their thumbnails.
static void add_hashes(cJSON *metadata, const Pictures *pictures, Side side) {
    char *text = allocate(pictures->count * HASH_DIGITS + 1, 1), *end = text;
    for (const Picture *picture = pictures->items; text && picture < pictures->items + pictures->count; picture++)
        if ((picture->is_inherited ? SIDE_TRAIN : picture->side) == side)
            end += snprintf(end, HASH_DIGITS + 1, "%016" PRIx64, picture->content);
    json_add_string(metadata, HASH_KEYS[side], text);
    free(text);
}

static void add_metadata(cJSON *metadata, const cJSON *record, const SplitRecord *split) {
    const cJSON *score = cJSON_GetObjectItem(record, "score"), *jobs = cJSON_GetObjectItem(record, "jobs");
    const cJSON *job = cJSON_GetArrayItem(jobs, cJSON_GetArraySize(jobs) - 1);
    json_add_string(metadata, "format", MODEL_FORMAT);
    json_add_string(metadata, "version", "1");
    json_add_string(metadata, "release", TRAINER_VERSION);
    json_add_string(metadata, "cfg", json_string(record, "cfg"));
    add_as_text(metadata, "names", cJSON_GetObjectItem(record, "names"));
    add_as_text(metadata, "thresholds", cJSON_GetObjectItem(score, "thresholds"));
    add_as_text(metadata, "score", cJSON_GetObjectItem(score, "headline"));
    add_as_text(metadata, "interval", cJSON_GetObjectItem(score, "interval"));
    add_as_text(metadata, "step", cJSON_GetObjectItem(score ? score : record, "step"));
    const char *const keys[] = {"data", "schedule", "seed"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        json_add_string(metadata, keys[i], json_string(job, keys[i]));
    if (split->pictures.count > MOST_HASHED_IMAGES)
        warn("a model file lists at most %d images, so this one does not know what it was trained on",
             MOST_HASHED_IMAGES);
    for (Side side = 0; side < SIDE_TEST && split->pictures.count <= MOST_HASHED_IMAGES; side++)
        add_hashes(metadata, &split->pictures, side);
}

typedef struct {
    const char *header, *weights;
} Contents;

// The tensors are in the order and the layout of a .weights file, so their bytes are that file's.
static bool write_contents(FILE *stream, const void *context) {
    const Contents *contents = context;
    uint64_t length = round_up(strlen(contents->header), sizeof length);
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, contents->header);
    return copy_rest(stream, contents->weights, WEIGHTS_HEADER_BYTES);
}

bool model_write(const char *path, const Network *network, const char *weights, const cJSON *record,
                 const SplitRecord *split) {
    struct stat status;
    if (stat(weights, &status) != 0 || (size_t)status.st_size != WEIGHTS_HEADER_BYTES + weights_array_bytes(network))
        return fail("cannot write %s, because %s is missing or has been changed; restore it", path, weights);
    cJSON *header = cJSON_CreateObject();
    add_metadata(json_add_object(header, "__metadata__"), record, split);
    describe_tensors(header, network);
    char *text = json_text(header, false);
    cJSON_Delete(header);
    bool ok = text && write_file(path, write_contents, &(Contents){text, weights});
    free(text);
    return ok;
}

cJSON *model_metadata(const char *path) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return NULL;
    Safetensors file;
    bool ok = safetensors_open(&file, stream);
    if (ok && !is_own_model(&file))
        ok = fail("this file has weights, but no cfg, so it is not a model that trainer wrote; name its cfg before it, "
                  "or give it to `trainer new` with --weights");
    if (ok && strtol(json_string(file.metadata, "version"), NULL, 10) > MODEL_VERSION)
        ok = fail("a newer trainer wrote this model; use that one");
    cJSON *metadata = ok ? file.metadata : NULL;
    file.metadata = ok ? NULL : file.metadata;
    safetensors_close(&file);
    fclose(stream);
    if (!ok)
        error_set("%s: %s", path, error_message());
    return metadata;
}

bool model_pictures(const cJSON *metadata, Pictures *pictures) {
    for (int side = 0; side < SIDE_TEST; side++) {
        const char *text = json_string(metadata, HASH_KEYS[side]);
        size_t count = strlen(text) / HASH_DIGITS;
        if (!RESERVE(pictures->items, pictures->capacity, pictures->count + count))
            return false;
        for (size_t i = 0; i < count; i++) {
            char digits[HASH_DIGITS + 1] = "";
            memcpy(digits, text + i * HASH_DIGITS, HASH_DIGITS);
            pictures->items[pictures->count++] = (Picture){.content = strtoull(digits, NULL, 16), .side = side};
            if (!strings_add(&pictures->paths, ""))
                return false;
        }
    }
    return true;
}
