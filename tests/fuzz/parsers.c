// libFuzzer's entry point for each parser that we wrote. FUZZ_PARSER names one; see fuzz.mk.
#include "base/memory.h"
#include "dataset/data.h"
#include "dataset/labels/labels.h"
#include "dataset/names.h"
#include "formats/host_array.h"
#include "formats/safetensors.h"
#include "image/read.h"
#include "run/checkpoint.h"
#include "runtime/devices.h"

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
            engine.backend->footprint(engine.device, &runner.plan, 1);
        runner_free(&runner);
        engine.network = kept;
    }
    network_free(network);
}

// A path that leaves the fuzzer's folder would have it list the whole machine.
static bool stays_inside(const uint8_t *bytes, size_t size) {
    return !memchr(bytes, '/', size) && !memchr(bytes, '\\', size) && !memchr(bytes, '~', size) &&
           !memmem(bytes, size, "..", 2);
}

static void open_as_data(const char *path) {
    Strings faults = {0};
    Data *data = data_index(path, &(DataRequest){TASK_ANY, .train = true, .valid = true}, &faults);
    if (data && data_choose_sides(data, (SplitRules){0}))
        data_take_sides(data);
    data_close(data);
    strings_free(&faults);
}

static void fuzz_description(const uint8_t *bytes, size_t size) {
    if (stays_inside(bytes, size))
        open_as_data(as_file(bytes, size));
}

// The file lies in a folder with a few images, so its records are also joined and turned into truths.
static void fuzz_label_file(const uint8_t *bytes, size_t size) {
    open_as_data(path_folder(as_file(bytes, size)).text);
}

static void fuzz_record(const uint8_t *bytes, size_t size) {
    SplitRecord record = {0};
    record_read(as_file(bytes, size), false, &record);
    pictures_free(&record.pictures);
}

static void fuzz_pnm(const uint8_t *bytes, size_t size) {
    Decoder decoder = {.file_size = size};
    if (size > 0 && bytes[0] == 'P')
        decode_image(&decoder, bytes, size, &(DecodeTarget){.channels = 3}, &(Image){0});
    decoder_free(&decoder);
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

// The seed is the whole network of this cfg.
static void fuzz_onnx(const uint8_t *bytes, size_t size) {
    static Network *network;
    static float *parameters;
    if (!network && (network = network_parse(
                         "small.cfg", "[net]\nwidth=4\nheight=4\nchannels=3\n[convolutional]\nfilters=1\n"
                                      "size=2\nstride=2\nactivation=linear\nonnx=0\n[route]\nlayers=0,0\n"
                                      "[convolutional]\nfilters=1\nbatch_normalize=1\nactivation=linear\nonnx=1\n")))
        parameters = allocate(network->parameter_count, sizeof *parameters);
    if (!parameters)
        abort();
    weights_read(network, as_file(bytes, size), false, host_array(parameters), &(WeightsInfo){0});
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
        const char *file;
    } parsers[] = {{"cfg", fuzz_cfg, "input.cfg"},
                   {"data", fuzz_description, "data/input.data"},
                   {"yaml", fuzz_description, "yaml/input.yaml"},
                   {"list", fuzz_label_file, "list/train.txt"},
                   {"names", fuzz_label_file, "names/classes.txt"},
                   {"labels", fuzz_label_file, "labels/a.txt"},
                   {"coco", fuzz_label_file, "coco/annotations.json"},
                   {"voc", fuzz_label_file, "voc/a.xml"},
                   {"cvat", fuzz_label_file, "cvat/annotations.xml"},
                   {"labelme", fuzz_label_file, "labelme/a.json"},
                   {"csv", fuzz_label_file, "csv/labels.csv"},
                   {"split", fuzz_record, "input.split"},
                   {"headers", fuzz_headers, ""},
                   {"pnm", fuzz_pnm, ""},
                   {"idx", fuzz_idx, "input.idx"},
                   {"exif", fuzz_exif, ""},
                   {"weights", fuzz_weights, "input.weights"},
                   {"checkpoint", fuzz_checkpoint, "input.checkpoint"},
                   {"onnx", fuzz_onnx, "input.onnx"},
                   {"safetensors", fuzz_safetensors, "input.safetensors"}};
    const char *name = getenv("FUZZ_PARSER");
    for (int i = 0; name && i < COUNT_OF(parsers); i++)
        if (strcmp(name, parsers[i].name) == 0 && path_format(&input, "%s", parsers[i].file))
            chosen = parsers[i].run;
    if (!chosen || !engine_open(&engine, "cpu", PRECISION_AUTO, 0) ||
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
