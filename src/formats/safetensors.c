#include "formats/safetensors.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 100000000, SHAPE_TEXT_BYTES = 200 };

bool is_safetensors_file(const char *path) {
    // In darknet's header, the last five of these bytes are the minor version and the start of the revision.
    static const char mark[5] = "\0\0\0\0{";
    char start[sizeof mark];
    FILE *stream = open_ordinary_file(path);
    bool is_marked = stream && pread(fileno(stream), start, sizeof start, 4) == sizeof start &&
                     memcmp(start, mark, sizeof mark) == 0;
    if (stream)
        fclose(stream);
    return is_marked || strcasecmp(path_extension(path), ".safetensors") == 0;
}

// -1 for anything but a whole number that a file's offset can be.
static int64_t count_of(const cJSON *item) {
    double value = item && cJSON_IsNumber(item) ? item->valuedouble : -1;
    return value >= 0 && value < 0x1p53 && value == floor(value) ? (int64_t)value : -1;
}

static int64_t offset_of(const cJSON *entry, int which) {
    return count_of(cJSON_GetArrayItem(cJSON_GetObjectItem(entry, "data_offsets"), which));
}

static bool read_shape(const cJSON *entry, TensorShape *shape) {
    const cJSON *sides = cJSON_GetObjectItem(entry, "shape");
    *shape = (TensorShape){0};
    EACH_JSON(side, sides) {
        if (shape->rank == MAX_TENSOR_RANK || count_of(side) < 0)
            return false;
        shape->sides[shape->rank++] = count_of(side);
    }
    return cJSON_IsArray(sides);
}

static bool check_entries(const cJSON *header, int64_t data_bytes) {
    EACH_JSON(entry, header) {
        if (!read_shape(entry, &(TensorShape){0}) || offset_of(entry, 0) < 0 ||
            offset_of(entry, 1) < offset_of(entry, 0))
            return fail("the entry for the tensor %.200s is damaged; copy or download the file again", entry->string);
        if (offset_of(entry, 1) > data_bytes)
            return fail("the file is cut short, before the end of the tensor %.200s; copy or download it again",
                        entry->string);
    }
    return true;
}

static bool not_safetensors(void) {
    return fail("this is not a safetensors file; copy or download it again. A .pth or .bin file must be "
                "converted first");
}

bool safetensors_open(Safetensors *file, FILE *stream) {
    *file = (Safetensors){.stream = stream};
    struct stat status;
    uint64_t length;
    if (fstat(fileno(stream), &status) != 0 || fread(&length, sizeof length, 1, stream) != 1)
        return fail("the file is empty or cut short; copy or download it again");
    if (length >> 32)
        return not_safetensors();
    if (length > MAX_HEADER_BYTES)
        return fail("its header is larger than the limit of %s", format_bytes(MAX_HEADER_BYTES).text);
    char *text = allocate(length + 1, 1);
    if (!text)
        return false;
    bool whole = fread(text, 1, length, stream) == length;
    file->header = whole ? cJSON_Parse(text) : NULL;
    free(text);
    if (!whole)
        return fail("the file is cut short, inside its header; copy or download it again");
    if (!cJSON_IsObject(file->header))
        return not_safetensors();
    file->metadata = cJSON_DetachItemFromObject(file->header, "__metadata__");
    file->data_start = (int64_t)(sizeof length + length);
    return check_entries(file->header, status.st_size - file->data_start);
}

void safetensors_close(Safetensors *file) {
    cJSON_Delete(file->header);
    cJSON_Delete(file->metadata);
    file->header = file->metadata = NULL;
}

static TensorShape squeezed(TensorShape shape) {
    TensorShape result = {0};
    for (int i = 0; i < shape.rank; i++)
        if (shape.sides[i] != 1)
            result.sides[result.rank++] = shape.sides[i];
    return result;
}

bool safetensors_has(const Safetensors *file, const char *name, const TensorShape *shape) {
    TensorShape stored;
    if (!read_shape(cJSON_GetObjectItemCaseSensitive(file->header, name), &stored))
        return false;
    TensorShape a = squeezed(stored), b = squeezed(shape ? *shape : stored);
    return a.rank == b.rank && memcmp(a.sides, b.sides, sizeof a.sides) == 0;
}

static const char *describe_shape(TensorShape shape, char text[SHAPE_TEXT_BYTES]) {
    text[0] = '\0';
    for (int i = 0; i < shape.rank; i++)
        append_text(text, SHAPE_TEXT_BYTES, "%s%lld", i ? ", " : "", (long long)shape.sides[i]);
    return text;
}

static float from_single(uint64_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}

static float from_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

static float from_bfloat(uint64_t bits) {
    return from_single(bits << 16);
}

static float from_half(uint64_t bits) {
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    float size = exponent == 31 ? INFINITY : ldexpf((float)(exponent ? 1024 + fraction : 2 * fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

typedef struct {
    const char *name;
    size_t bytes;
    float (*convert)(uint64_t bits);
} NumberType;

static const NumberType NUMBER_TYPES[] = {
    {"F32", 4, from_single}, {"F16", 2, from_half}, {"BF16", 2, from_bfloat}, {"F64", 8, from_double}};

static bool read_values(const Safetensors *file, const cJSON *entry, const NumberType *type, size_t count,
                        float *values) {
    if ((size_t)(offset_of(entry, 1) - offset_of(entry, 0)) != count * type->bytes)
        return fail("the size of the tensor %s does not agree with its shape; copy or download the file again",
                    entry->string);
    if (fseeko(file->stream, file->data_start + offset_of(entry, 0), SEEK_SET) != 0)
        return fail("cannot read the tensor %s: %s", entry->string, strerror(errno));
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        if (fread_unlocked(&bits, type->bytes, 1, file->stream) != 1)
            return fail("cannot read the tensor %s: %s", entry->string,
                        ferror(file->stream) ? strerror(errno) : "the file ends");
        values[i] = type->convert(bits);
        if (!isfinite(values[i]))
            return fail("the tensor %s holds NaN or infinite values; use other weights", entry->string);
    }
    return true;
}

bool safetensors_read(Safetensors *file, const char *name, TensorShape shape, float *values) {
    const cJSON *entry = cJSON_GetObjectItemCaseSensitive(file->header, name);
    TensorShape stored;
    char texts[2][SHAPE_TEXT_BYTES];
    if (!read_shape(entry, &stored))
        return fail("the tensor %s is missing; use the weights of this network", name);
    if (!safetensors_has(file, name, &shape))
        return fail("the tensor %s has the shape [%s], but [%s] is needed; use the weights of this network", name,
                    describe_shape(stored, texts[0]), describe_shape(shape, texts[1]));
    size_t count = 1;
    for (int i = 0; i < shape.rank; i++)
        count *= (size_t)shape.sides[i];
    for (const NumberType *type = NUMBER_TYPES; type < NUMBER_TYPES + COUNT_OF(NUMBER_TYPES); type++) {
        if (strcmp(type->name, json_string(entry, "dtype")) != 0)
            continue;
        bool ok = read_values(file, entry, type, count, values);
        cJSON_DeleteItemFromObjectCaseSensitive(file->header, name);
        return ok;
    }
    return fail("the tensor %s has the type %.20s; save it as F32, F16, BF16 or F64", name,
                json_string(entry, "dtype"));
}

const char *safetensors_unread(const Safetensors *file, int rank) {
    EACH_JSON(entry, file->header) {
        if (cJSON_GetArraySize(cJSON_GetObjectItem(entry, "shape")) == rank)
            return entry->string;
    }
    return NULL;
}
