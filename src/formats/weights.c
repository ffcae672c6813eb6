#include "formats/weights.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "base/write.h"
#include "formats/pretrained.h"
#include "formats/yolox_weights.h"
#include "model/class_layers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights and checkpoints are little-endian");

// The ways in which files differ from those that we write.
typedef struct {
    bool transposed;        // connected weights are [input][output]
    bool no_batchnorm_bias; // pjreddie's [batchnorm] stores none
    bool obey_dont_load;
} Dialect;

static bool is_stored(const Layer *layer, const ParameterArray *array, Dialect dialect) {
    return !(dialect.no_batchnorm_bias && layer->operation.op == OP_BATCHNORM && array->kind == PARAMETER_BIASES);
}

static size_t file_floats(const Layer *layer, Dialect dialect) {
    size_t floats = 0;
    for (int i = 0; i < layer->array_count; i++)
        floats += is_stored(layer, &layer->arrays[i], dialect) ? array_floats(&layer->arrays[i]) : 0;
    return dialect.obey_dont_load && layer->dont_load ? 0 : floats;
}

static size_t file_bytes(const Network *network, Dialect dialect) {
    size_t floats = 0;
    for (int i = 0; i < network->layer_count; i++)
        floats += file_floats(&network->layers[i], dialect);
    return floats * sizeof(float);
}

size_t weights_array_bytes(const Network *network) {
    return file_bytes(network, (Dialect){0});
}

bool weights_may_skip_layers(const Network *network) {
    return file_bytes(network, (Dialect){.obey_dont_load = true}) < weights_array_bytes(network);
}

size_t weights_staging_floats(const Network *network) {
    size_t largest = 0;
    for (int i = 0; i < network->layer_count; i++)
        largest = MAX(largest, network->layers[i].parameters_end - network->layers[i].parameters_start);
    return 2 * largest;
}

// OHWI here, and OIHW in the file. A connected layer's window is its input, which darknet flattens as CHW.
static void reorder_array(const ParameterArray *array, float *ours, float *file, bool to_file, bool transposed) {
    size_t rows = (size_t)array->rows, taps = (size_t)array->taps, channels = (size_t)array->channels;
    for (size_t row = 0; row < rows; row++)
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t channel = 0; channel < channels; channel++, ours++) {
                size_t input = channel * taps + tap;
                float *stored = &file[transposed ? input * rows + row : row * taps * channels + input];
                if (to_file)
                    *stored = *ours;
                else
                    *ours = *stored;
            }
}

static void reorder_layer(const Layer *layer, Dialect dialect, float *ours, float *file, bool to_file) {
    for (const ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
        if (!is_stored(layer, array, dialect))
            continue;
        reorder_array(array, ours + (array->offset - layer->parameters_start), file, to_file,
                      dialect.transposed && layer->operation.op == OP_CONNECTED);
        file += array_floats(array);
    }
}

static bool check_floats(const Layer *layer, const float *values, size_t count, uint32_t *checksum) {
    *checksum = checksum_add(*checksum, values, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return lasting_failure() ||
                   fail("layer %d holds NaN or infinite values, so training has diverged; lower learning_rate",
                        layer->index);
    return true;
}

// `ours` holds a layer in our order. The same layer in the file's order follows it, at `span`.
bool weights_write_array(const Network *network, FILE *stream, int layer_count, StateArray from, uint32_t *checksum) {
    float *ours = allocate(weights_staging_floats(network), sizeof *ours);
    bool ok = ours != NULL;
    for (const Layer *layer = network->layers; ok && layer < network->layers + layer_count; layer++) {
        size_t count = file_floats(layer, (Dialect){0}), span = layer->parameters_end - layer->parameters_start;
        ok = array_read(from, layer->parameters_start, layer->parameters_end, ours);
        reorder_layer(layer, (Dialect){0}, ours, ours + span, true);
        ok = ok && check_floats(layer, ours + span, count, checksum);
        fwrite(ours + span, sizeof(float), count, stream);
    }
    free(ours);
    return ok;
}

static bool read_layers(const Network *network, FILE *stream, int layer_count, Dialect dialect, StateArray to,
                        uint32_t *checksum) {
    float *ours = allocate(weights_staging_floats(network), sizeof *ours);
    bool ok = ours != NULL;
    for (const Layer *layer = network->layers; ok && layer < network->layers + layer_count; layer++) {
        size_t count = file_floats(layer, dialect), span = layer->parameters_end - layer->parameters_start;
        if (count == 0)
            continue;
        if (fread(ours + span, sizeof(float), count, stream) != count)
            ok = fail("cannot read layer %d: %s", layer->index, ferror(stream) ? strerror(errno) : "the file ends");
        memset(ours, 0, span * sizeof *ours);
        reorder_layer(layer, dialect, ours, ours + span, false);
        ok = ok && check_floats(layer, ours + span, count, checksum);
        ok = ok && array_write(to, layer->parameters_start, layer->parameters_end, ours);
    }
    free(ours);
    return ok;
}

bool weights_read_array(const Network *network, FILE *stream, StateArray to, uint32_t *checksum) {
    return read_layers(network, stream, network->layer_count, (Dialect){0}, to, checksum);
}

static bool read_header(FILE *stream, int32_t version[3], uint64_t *seen) {
    if (fread(version, sizeof *version, 3, stream) != 3)
        return fail("the file is empty or cut short; copy it again");
    bool text = true;
    for (size_t i = 0; i < 3 * sizeof *version; i++) {
        uint8_t byte = ((const uint8_t *)version)[i];
        text &= (byte >= ' ' && byte <= '~') || byte == '\n' || byte == '\r' || byte == '\t';
    }
    if (text)
        return fail("this is text, such as an HTML page that a download saved, not weights; download the file again");
    *seen = 0;
    size_t width = 10 * (int64_t)version[0] + version[1] >= 2 ? sizeof(uint64_t) : sizeof(uint32_t);
    return fread(seen, width, 1, stream) == 1 || fail("the file is cut short; copy it again");
}

// The file has no shapes, so its size is the only evidence that it belongs to this network.
static bool count_layers(const Network *network, size_t bytes, Dialect dialect, bool training, int *layer_count) {
    size_t needed = file_bytes(network, dialect), end = 0;
    const char *cfg = config_path(network->config);
    *layer_count = network->layer_count;
    if (bytes == needed || (bytes > needed && needed < weights_array_bytes(network) && dialect.obey_dont_load))
        return true;
    if (bytes > needed)
        return fail(
            "it holds %zu bytes of weights, but %s takes %zu: it was made for another cfg; use that cfg, or cut "
            "a backbone from it with `trainer partial`",
            bytes, cfg, needed);
    int layer = 0;
    for (; end <= bytes; layer++)
        end += file_floats(&network->layers[layer], dialect) * sizeof(float);
    *layer_count = --layer;
    if (bytes == 0 || end - file_floats(&network->layers[layer], dialect) * sizeof(float) != bytes)
        return fail(
            "it ends inside layer %d, with %zu of the %zu bytes that %s takes: it is cut short, or was made for "
            "another cfg; copy it again, or use its own cfg",
            layer, bytes, needed, cfg);
    return training || fail("it is a backbone, with only the first %d of the %d layers of %s; train from it first",
                            layer, network->layer_count, cfg);
}

static int classes_that_fit(const Network *network, size_t bytes) {
    int64_t per_class = (int64_t)(floats_per_class(network) * sizeof(float));
    int64_t excess = (int64_t)bytes - (int64_t)weights_array_bytes(network);
    int64_t classes = per_class > 0 && excess % per_class == 0 ? network->classes + excess / per_class : 0;
    return classes > 0 && classes <= MAX_CHANNELS && classes != network->classes ? (int)classes : 0;
}

// Of the input, if the file would fit with a colour input in place of a grey one, or the other way round; or else 0.
static int channels_that_fit(const Network *network, size_t bytes, Dialect dialect) {
    const Layer *first = network->layers;
    int channels = network->input.c, other = channels == 1 ? 3 : 1;
    while (first->array_count == 0 && first + 1 < network->layers + network->layer_count)
        first++;
    int64_t as_ours =
        (int64_t)bytes + (channels - other) * (int64_t)(first->weight_count / (size_t)channels * sizeof(float));
    char error[ERROR_CAPACITY];
    snprintf(error, sizeof error, "%s", error_message());
    bool fits =
        first->in.c == channels && as_ours > 0 && count_layers(network, (size_t)as_ours, dialect, true, &(int){0});
    error_set("%s", error);
    return fits ? other : 0;
}

static void warn_of_misplaced_layers(const Network *network) {
    for (int i = 0, skipped = -1; i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        if (skipped >= 0 && layer->array_count > 0 && !layer->dont_load) {
            section_warn(network->layers[skipped].section, "dontload",
                         "as in darknet, dontload skips no bytes, but this file holds every layer, so layer %d "
                         "and those after it get the wrong weights; remove dontload",
                         i);
            return;
        }
        skipped = skipped < 0 && layer->dont_load && layer->array_count > 0 ? i : skipped;
    }
}

static bool read_open_weights(const Network *network, FILE *stream, const char *path, bool training, StateArray to,
                              WeightsInfo *info) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode))
        return fail("this is not a file; name a .weights file");
    if (is_onnx_file(path))
        return info->layers_loaded = network->layer_count, yolox_read(network, path, to, &info->checksum);
    if (is_safetensors_file(path))
        return pretrained_read(network, stream, training, to, &info->layers_loaded, &info->checksum);
    int32_t version[3];
    if (!read_header(stream, version, &info->seen))
        return false;
    size_t bytes = (size_t)(status.st_size - ftello(stream));
    bool whole = bytes == weights_array_bytes(network);
    Dialect dialect = {.transposed = version[0] > 1000 || version[1] > 1000,
                       .no_batchnorm_bias = version[2] == 0 && !whole,
                       .obey_dont_load = training || !whole}; // A layer that was trained afresh is wanted afterwards.
    if (training && whole)
        warn_of_misplaced_layers(network);
    if (count_layers(network, bytes, dialect, training, &info->layers_loaded))
        return read_layers(network, stream, info->layers_loaded, dialect, to, &info->checksum);
    const char *cfg = config_path(network->config);
    info->other_classes = classes_that_fit(network, bytes);
    int channels = info->other_classes ? 0 : channels_that_fit(network, bytes, dialect);
    if (channels)
        return fail(
            "its size shows that it was made for an input of %d channel%s, but %s has channels=%d; set channels=%d, "
            "and trainer converts the images",
            channels, channels > 1 ? "s" : "", cfg, network->input.c, channels);
    if (info->other_classes)
        error_set("its size shows that it was made for %d classes, but %s has %d; %s", info->other_classes, cfg,
                  network->classes,
                  training ? "to start from these weights, run" : "use the cfg that it was trained with");
    if (info->other_classes && training)
        error_set("%s `trainer new NEW.cfg --data PATH --from %s --weights %s`", error_message(), cfg, path);
    return false;
}

bool weights_read(const Network *network, const char *path, bool training, StateArray to, WeightsInfo *info) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return false;
    *info = (WeightsInfo){0};
    bool ok = read_open_weights(network, stream, path, training, to, info);
    fclose(stream);
    return ok || fail("%s: %s", path, error_message());
}

typedef struct {
    const Network *network;
    int layer_count;
    uint64_t seen;
    StateArray from;
} WeightsFile;

static bool write_weights_file(FILE *stream, const void *context) {
    static const int32_t version[3] = {0, 2, 5};
    const WeightsFile *file = context;
    uint32_t checksum = 0;
    fwrite(version, sizeof version, 1, stream);
    fwrite(&file->seen, sizeof file->seen, 1, stream);
    return weights_write_array(file->network, stream, file->layer_count, file->from, &checksum);
}

bool weights_write(const Network *network, const char *path, int layer_count, uint64_t seen, StateArray from) {
    return write_file(path, write_weights_file, &(WeightsFile){network, layer_count, seen, from});
}
