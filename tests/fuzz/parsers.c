// libFuzzer's entry point for each parser that we wrote. FUZZ_PARSER names one; see fuzz.mk.
#include "base/memory.h"
#include "data/catalog.h"
#include "data/classes.h"
#include "data/coco.h"
#include "data/data.h"
#include "data/data_yaml.h"
#include "data/decode.h"
#include "data/labels.h"
#include "data/names.h"
#include "data/voc.h"
#include "formats/safetensors.h"
#include "runtime/devices.h"
#include "train/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static Path input;    // the file that the bytes are put in
static Engine engine; // with the network that the fixtures' weights and checkpoint belong to

static const char *as_file(const void *bytes, size_t size) {
    remove(input.text); // A file that is cut and written again is sent to the disk at once.
    FILE *stream = fopen(input.text, "wbe");
    if (!stream || fwrite(bytes, 1, size, stream) != size || fclose(stream) != 0)
        abort();
    return input.text;
}

static void fuzz_cfg(const uint8_t *bytes, size_t size) {
    Network *network = network_read(as_file(bytes, size), NULL);
    Hyperparameters hyper;
    if (network && hyper_read(&hyper, network)) {
        char text[SCHEDULE_TEXT_BYTES];
        hyper_describe(&hyper, text);
        update_at(&hyper, 1, 1, 1);
        Shape largest = input_at(&hyper, network->input, 1, 0);
        Runner runner;
        const Network *kept = engine.network;
        engine.network = network;
        if (runner_plan(&runner, &engine, (PlanRequest){true, hyper.batch, largest.h, largest.w, hyper.max_truths, 0}))
            engine.backend->footprint(engine.device, &runner.plan);
        runner_free(&runner);
        engine.network = kept;
    }
    network_free(network);
}

static void fuzz_data(const uint8_t *bytes, size_t size) {
    // A path that leaves the fuzzer's folder would have it list the whole machine.
    if (!memchr(bytes, '/', size) && !memchr(bytes, '\\', size) && !memmem(bytes, size, "..", 2))
        data_close(data_open(as_file(bytes, size), &(DataRequest){.train = true, .valid = true}));
}

static void fuzz_list(const uint8_t *bytes, size_t size) {
    Strings classes = {0}, faults = {0};
    Catalog *catalog = catalog_open(as_file(bytes, size), ".");
    if (catalog && !catalog->idx && strings_add(&classes, "ant") && strings_add(&classes, "bee_1"))
        label_from_paths(catalog, &classes, false, &faults);
    read_names(input.text, &classes);
    catalog_close(catalog);
    strings_free(&classes);
    strings_free(&faults);
}

static void fuzz_labels(const uint8_t *bytes, size_t size) {
    Labels labels = {.classes = 3};
    FILE *stream = fopen(as_file(bytes, size), "rbe");
    if (!stream)
        abort();
    labels_read(&labels, stream, "input", "input.png");
    fclose(stream);
    labels_free(&labels);
}

static void fuzz_coco(const uint8_t *bytes, size_t size) {
    Strings faults = {0};
    if (!memchr(bytes, '/', size) && !memchr(bytes, '\\', size))
        catalog_close(coco_open(as_file(bytes, size), &faults));
    strings_free(&faults);
}

static void fuzz_voc(const uint8_t *bytes, size_t size) {
    Labels labels = {0};
    FILE *stream = fopen(as_file(bytes, size), "rbe");
    if (!stream)
        abort();
    voc_read(&labels, stream, "input", "absent.png");
    fclose(stream);
    labels_free(&labels);
}

static void fuzz_yaml(const uint8_t *bytes, size_t size) {
    Layout layout = {0};
    read_data_yaml(as_file(bytes, size), true, &layout);
    layout_free(&layout);
}

// Our own checks of each format come before the library's decoding, and that is not ours to fuzz.
static void fuzz_headers(const uint8_t *bytes, size_t size) {
    Decoder decoder = {.file_size = size, .measuring = true};
    decode_image(&decoder, bytes, size, &(DecodeTarget){.channels = 3}, &(Image){0});
    decoder_free(&decoder);
}

static void fuzz_idx(const uint8_t *bytes, size_t size) {
    Idx *idx = idx_open(as_file(bytes, size));
    uint8_t *item = idx && idx->count > 0 ? allocate(idx->item_bytes, 1) : NULL;
    if (item)
        idx_read(idx, idx->count - 1, 1, item);
    free(item);
    idx_close(idx);
}

static void fuzz_exif(const uint8_t *bytes, size_t size) {
    int orientation = exif_orientation(bytes, size);
    if (orientation < 1 || orientation > 8)
        abort();
}

static void fuzz_weights(const uint8_t *bytes, size_t size) {
    WeightsInfo info;
    weights_read(engine.network, as_file(bytes, size), true, engine_array(&engine, STATE_PARAMETERS), &info);
}

static void fuzz_safetensors(const uint8_t *bytes, size_t size) {
    FILE *stream = fopen(as_file(bytes, size), "rbe");
    Safetensors file;
    float values[6];
    if (!stream)
        abort();
    if (safetensors_open(&file, stream)) {
        safetensors_read(&file, "w", (TensorShape){2, {2, 3}}, values);
        safetensors_unread(&file, 4);
    }
    safetensors_close(&file);
    fclose(stream);
}

// With its checksum mended, or no change would get past that.
static void fuzz_checkpoint(const uint8_t *bytes, size_t size) {
    uint8_t *copy = allocate(size, 1);
    if (!copy)
        abort();
    memcpy(copy, bytes, size);
    if (size > sizeof(uint32_t))
        memcpy(copy + size - sizeof(uint32_t), &(uint32_t){crc32_z(0, copy, size - sizeof(uint32_t))},
               sizeof(uint32_t));
    RunState state;
    bool loaded[STATE_COUNT];
    if (checkpoint_inspect(as_file(copy, size), engine.network, &state) == CHECKPOINT_GOOD)
        checkpoint_load(input.text, &engine, loaded);
    free(copy);
}

static void (*chosen)(const uint8_t *bytes, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv) { // NOLINT(readability-non-const-parameter): libFuzzer's signature
    (void)argc, (void)argv;
    static const struct {
        const char *name;
        void (*run)(const uint8_t *bytes, size_t size);
    } parsers[] = {{"cfg", fuzz_cfg},
                   {"data", fuzz_data},
                   {"list", fuzz_list},
                   {"labels", fuzz_labels},
                   {"coco", fuzz_coco},
                   {"voc", fuzz_voc},
                   {"yaml", fuzz_yaml},
                   {"headers", fuzz_headers},
                   {"idx", fuzz_idx},
                   {"exif", fuzz_exif},
                   {"weights", fuzz_weights},
                   {"checkpoint", fuzz_checkpoint},
                   {"safetensors", fuzz_safetensors}};
    const char *name = getenv("FUZZ_PARSER");
    for (int i = 0; name && i < COUNT_OF(parsers); i++)
        if (strcmp(name, parsers[i].name) == 0)
            chosen = parsers[i].run;
    if (!chosen || !path_format(&input, "input.%s", name) || !engine_open(&engine, "cpu", PRECISION_AUTO, 0) ||
        !(engine.network = network_read("checkpoint.cfg", NULL)) || !engine_zero(&engine, STATE_PARAMETERS) ||
        !engine_zero(&engine, STATE_VELOCITY)) {
        fprintf(stderr, "run this through `make fuzz`: %s\n", error_message());
        abort();
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    chosen(bytes, size);
    return 0;
}
