#include "formats/weights.h"

#include "backends/math/random.h"
#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights and checkpoints are little-endian");

// The ways in which files differ from those that we write.
typedef struct {
    bool transposed;        // connected weights are [input][output]
    bool no_batchnorm_bias; // pjreddie's [batchnorm] stores none
    bool obey_dont_load;
} Dialect;

static size_t file_floats(const Layer *layer, Dialect dialect) {
    if (!layer_has_parameters(layer) || (dialect.obey_dont_load && layer->dont_load))
        return 0;
    bool biases = !(layer->operation.op == OP_BATCHNORM && dialect.no_batchnorm_bias);
    return layer->weight_count + (size_t)layer->out.c * (biases + 3 * layer->operation.batch_norm);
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

// One layer in both orders, and a cursor that walks them together in either direction.
typedef struct {
    float *ours, *file;
    size_t position;
    bool to_file;
} Staging;

size_t weights_staging_floats(const Network *network) {
    size_t largest = 0;
    for (int i = 0; i < network->layer_count; i++)
        largest = MAX(largest, network->layers[i].parameters_end - network->layers[i].parameters_start);
    return 2 * largest;
}

static bool staging_make(Staging *staging, const Network *network, bool to_file) {
    size_t floats = weights_staging_floats(network);
    staging->ours = allocate(floats, sizeof(float));
    staging->file = staging->ours ? staging->ours + floats / 2 : NULL;
    staging->to_file = to_file;
    return staging->ours != NULL;
}

static void exchange(Staging *staging, size_t ours, size_t file) {
    if (staging->to_file)
        staging->file[staging->position + file] = staging->ours[ours];
    else
        staging->ours[ours] = staging->file[staging->position + file];
}

static void exchange_channels(Staging *staging, const Layer *layer, size_t offset) {
    for (size_t i = 0; i < (size_t)layer->out.c; i++)
        exchange(staging, offset - layer->parameters_start + i, i);
    staging->position += (size_t)layer->out.c;
}

// OHWI here, and OIHW in the file. A connected layer's window is its input, which darknet flattens as CHW.
static void exchange_weights(Staging *staging, const Layer *layer, bool transposed) {
    const Window *window = &layer->operation.window;
    size_t taps = (size_t)window->size_y * window->size_x, channels = (size_t)(layer->in.c / window->groups);
    size_t filters = (size_t)layer->filters, ours = layer->parameters.weights - layer->parameters_start;
    for (size_t filter = 0; filter < filters; filter++)
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t channel = 0; channel < channels; channel++) {
                size_t input = channel * taps + tap;
                exchange(staging, ours++, transposed ? input * filters + filter : filter * taps * channels + input);
            }
    staging->position += layer->weight_count;
}

static void exchange_layer(Staging *staging, const Layer *layer, Dialect dialect) {
    Op op = layer->operation.op;
    staging->position = 0;
    if (!staging->to_file)
        memset(staging->ours, 0, (layer->parameters_end - layer->parameters_start) * sizeof(float));
    if (op != OP_BATCHNORM || !dialect.no_batchnorm_bias)
        exchange_channels(staging, layer, layer->parameters.biases);
    if (op == OP_CONNECTED)
        exchange_weights(staging, layer, dialect.transposed);
    if (layer->operation.batch_norm) {
        exchange_channels(staging, layer, layer->parameters.scales);
        exchange_channels(staging, layer, layer->parameters.means);
        exchange_channels(staging, layer, layer->parameters.variances);
    }
    if (op == OP_CONVOLUTION)
        exchange_weights(staging, layer, false);
}

static bool check_floats(const Layer *layer, const float *values, size_t count, uint32_t *checksum) {
    *checksum = (uint32_t)crc32_z(*checksum, (const Bytef *)values, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fail("layer %d holds NaN or infinite values, so training has diverged; lower learning_rate",
                        layer->index);
    return true;
}

static bool write_layers(const Network *network, FILE *stream, int layer_count, LayerMover fetch, uint32_t *checksum) {
    Staging staging;
    bool ok = staging_make(&staging, network, true);
    for (int i = 0; ok && i < layer_count; i++) {
        const Layer *layer = &network->layers[i];
        if (!layer_has_parameters(layer))
            continue;
        ok = fetch.move(fetch.context, layer, staging.ours);
        if (ok) {
            exchange_layer(&staging, layer, (Dialect){0});
            ok = check_floats(layer, staging.file, staging.position, checksum);
            fwrite(staging.file, sizeof(float), staging.position, stream);
        }
    }
    free(staging.ours);
    return ok;
}

static bool read_layers(const Network *network, FILE *stream, int layer_count, Dialect dialect, LayerMover store,
                        uint32_t *checksum) {
    Staging staging;
    bool ok = staging_make(&staging, network, false);
    for (int i = 0; ok && i < layer_count; i++) {
        const Layer *layer = &network->layers[i];
        size_t count = file_floats(layer, dialect);
        if (count == 0)
            continue;
        if (fread(staging.file, sizeof(float), count, stream) != count) {
            ok = fail("cannot read layer %d: %s", i, ferror(stream) ? strerror(errno) : "the file ends");
        } else {
            exchange_layer(&staging, layer, dialect);
            ok = check_floats(layer, staging.file, count, checksum) && store.move(store.context, layer, staging.ours);
        }
    }
    free(staging.ours);
    return ok;
}

bool weights_write_array(const Network *network, FILE *stream, LayerMover fetch, uint32_t *checksum) {
    return write_layers(network, stream, network->layer_count, fetch, checksum);
}

bool weights_read_array(const Network *network, FILE *stream, LayerMover store, uint32_t *checksum) {
    return read_layers(network, stream, network->layer_count, (Dialect){0}, store, checksum);
}

static void initialise_layer(const Layer *layer, uint64_t seed, float *values) {
    size_t start = layer->parameters_start;
    memset(values, 0, (layer->parameters_end - start) * sizeof *values);
    Random random = random_stream(seed, RANDOM_WEIGHTS, (uint64_t)layer->index);
    float bound = layer->filters ? sqrtf(2.0f * (float)layer->filters / (float)layer->weight_count) : 0;
    for (size_t i = 0; i < layer->weight_count; i++)
        values[layer->parameters.weights - start + i] = random_uniform(&random, -bound, bound);
    for (int i = 0; layer->operation.batch_norm && i < layer->out.c; i++)
        values[layer->parameters.scales - start + i] = values[layer->parameters.variances - start + i] = 1;
}

bool weights_initialise(const Network *network, uint64_t seed, LayerMover store) {
    Staging staging;
    bool ok = staging_make(&staging, network, false);
    for (int i = 0; ok && i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        if (layer_has_parameters(layer)) {
            initialise_layer(layer, seed, staging.ours);
            ok = store.move(store.context, layer, staging.ours);
        }
    }
    free(staging.ours);
    return ok;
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
        return fail("this is text, such as an HTML page that a download saved, not weights; fetch the file again");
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

static void warn_of_misplaced_layers(const Network *network) {
    for (int i = 0, skipped = -1; i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        if (skipped >= 0 && layer_has_parameters(layer) && !layer->dont_load) {
            section_warn(network->layers[skipped].section, "dontload",
                         "as in darknet, dontload passes over no bytes, but this file holds every layer, so layer %d "
                         "and those after it get the wrong weights; remove dontload",
                         i);
            return;
        }
        skipped = skipped < 0 && layer->dont_load && layer_has_parameters(layer) ? i : skipped;
    }
}

static bool read_open_weights(const Network *network, FILE *stream, bool training, LayerMover store,
                              WeightsInfo *info) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode))
        return fail("this is not a file; name a .weights file");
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
    info->checksum = 0;
    return count_layers(network, bytes, dialect, training, &info->layers_loaded) &&
           read_layers(network, stream, info->layers_loaded, dialect, store, &info->checksum);
}

bool weights_read(const Network *network, const char *path, bool training, LayerMover store, WeightsInfo *info) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return false;
    bool ok = read_open_weights(network, stream, training, store, info);
    fclose(stream);
    return ok || fail("%s: %s", path, error_message());
}

typedef struct {
    const Network *network;
    int layer_count;
    uint64_t seen;
    LayerMover fetch;
} WeightsFile;

static bool write_weights_file(FILE *stream, const void *context) {
    static const int32_t version[3] = {0, 2, 5};
    const WeightsFile *file = context;
    uint32_t checksum = 0;
    fwrite(version, sizeof version, 1, stream);
    fwrite(&file->seen, sizeof file->seen, 1, stream);
    return write_layers(file->network, stream, file->layer_count, file->fetch, &checksum);
}

bool weights_write(const Network *network, const char *path, int layer_count, uint64_t seen, LayerMover fetch) {
    return write_file(path, write_weights_file, &(WeightsFile){network, layer_count, seen, fetch});
}
