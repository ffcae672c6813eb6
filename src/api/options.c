#include "api/options.h"

#include "base/isa.h"
#include "base/memory.h"
#include "base/team.h"
#include "base/text.h"
#include "runtime/devices.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

Options default_options(void) {
    RunSettings run = {.walltime = INFINITY, .checkpoint_seconds = 300};
    run.score.map =
        (MapOptions){.iou_threshold = 0.5, .confidence_threshold = PREDICTION_THRESHOLD, .nms = NMS_THRESHOLD};
    return (Options){.seed = 1, .run = run, .validate_every = -1, .validate_epochs = 1};
}

void options_free(Options *options) {
    free(options->device);
    free(options->data);
    free(options->run.folder);
    free(options->run.trace);
    free(options->filing.save);
    free(options->filing.sort);
    free(options->filing.labels);
    strings_free(&options->overrides);
}

typedef struct Option Option;
// Its error says what to give.
typedef bool OptionReader(const Option *option, const char *value, void *field);

struct Option {
    const char *name;
    OptionReader *read;
    size_t offset, size;
    double least, most;
    const char *value, *help; // as trainer_option_help() gives them
};

static bool read_int(const Option *option, const char *value, void *field) {
    int64_t number;
    if (!parse_integer(value, &number) || (double)number < option->least || (double)number > option->most)
        return fail("give a whole number from %.0f to %.0f", option->least, option->most);
    *(int *)field = (int)number;
    return true;
}

static bool read_double(const Option *option, const char *value, void *field) {
    double number;
    if (!parse_number(value, &number) || number < option->least || number > option->most)
        return fail("give a number from %g to %g", option->least, option->most);
    *(double *)field = number;
    return true;
}

static bool read_flag(const Option *option, const char *value, void *field) {
    (void)option;
    if (strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
        return fail("give 1 or 0");
    *(bool *)field = value[0] == '1';
    return true;
}

static bool read_text(const Option *option, const char *value, void *field) {
    (void)option;
    char *copy = value[0] ? copy_string(value) : NULL;
    if (!copy)
        return value[0] ? false : fail("give a path");
    free(*(char **)field);
    *(char **)field = copy;
    return true;
}

static bool read_device(const Option *option, const char *value, void *field) {
    return is_device_name(value) ? read_text(option, value, field) : fail("choose auto, cpu, cuda or cuda:I");
}

static int place_among(const char *const names[3], const char *value) {
    int place = 2;
    while (place >= 0 && strcmp(value, names[place]) != 0)
        place--;
    return place;
}

static bool read_precision(const Option *option, const char *value, void *field) {
    (void)option;
    int place = place_among(
        (const char *[]){[PRECISION_AUTO] = "auto", [PRECISION_FP32] = "fp32", [PRECISION_MIXED] = "mixed"}, value);
    if (place >= 0)
        *(Precision *)field = (Precision)place;
    return place >= 0 || fail("choose auto, fp32 or mixed");
}

static bool read_split(const Option *option, const char *value, void *field) {
    (void)option;
    int place =
        place_among((const char *[]){[SCORE_VAL] = "val", [SCORE_TRAIN] = "train", [SCORE_TEST] = "test"}, value);
    if (place >= 0)
        *(Scored *)field = (Scored)place;
    return place >= 0 || fail("choose train, val or test");
}

static bool read_isa(const Option *option, const char *value, void *field) {
    (void)option, (void)field;
    return isa_force(value);
}

static bool read_seed(const Option *option, const char *value, void *field) {
    (void)option;
    char *end;
    errno = 0;
    uint64_t seed = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)value[0]) || *end || errno)
        return fail("give a whole number from 0 to 2^64 - 1");
    *(uint64_t *)field = seed;
    return true;
}

static bool read_override(const Option *option, const char *value, void *field) {
    (void)option;
    if (value[0] == '=' || !strchr(value, '=') || strpbrk(value, "\r\n"))
        return fail("give KEY=VALUE, such as max_batches=200");
    return strings_add(field, value);
}

static bool read_walltime(const Option *option, const char *value, void *field) {
    (void)option;
    double seconds;
    if (!parse_walltime(value, &seconds) || seconds <= 0)
        return fail("give HH:MM:SS");
    *(double *)field = seconds;
    return true;
}

static bool read_memory(const Option *option, const char *value, void *field) {
    (void)option;
    return parse_memory(value, field) || fail("give a size with its unit, such as 15gb or 500mb");
}

static bool read_size(const Option *option, const char *value, void *field) {
    char width[32];
    size_t length = strcspn(value, "xX");
    snprintf(width, sizeof width, "%.*s", (int)length, value);
    ImageSize size;
    if (!read_int(option, width, &size.width) ||
        !read_int(option, value[length] ? value + length + 1 : width, &size.height))
        return fail("give N or WxH, such as 224 or 416x320, with sides from %.0f to %.0f", option->least, option->most);
    *(ImageSize *)field = size;
    return true;
}

#define FIELD(name) offsetof(Options, name), sizeof((Options){0}.name)

static const Option OPTIONS[] = {
    {"threads", read_int, FIELD(threads), 1, MAX_THREADS, "N",
     "all the threads that the loader, BLAS and OpenMP share (default: the job's cores)"},
    {"mem", read_memory, FIELD(memory), 0, 0, "SIZE",
     "the memory limit, such as 15gb, which also sizes the image cache (default: the job's)"},
    {"device", read_device, FIELD(device), 0, 0, "NAME",
     "auto, cpu, cuda or cuda:I; without a GPU, auto uses the CPU and says why (default: auto)"},
    {"precision", read_precision, FIELD(precision), 0, 0, "KIND",
     "a GPU's arithmetic: auto, fp32 or mixed (default: mixed on tensor cores)"},
    {"isa", read_isa, 0, 0, 0, 0, "NAME", "the CPU's instruction set: auto, avx512, avx2, neon or portable"},
    {"data", read_text, FIELD(data), 0, 0, "PATH",
     "a .data file, or a folder of images or IDX files (default: the .data file beside the cfg)"},
    {"set", read_override, FIELD(overrides), 0, 0, "KEY=VALUE",
     "change a key of [net], such as max_batches=200; you can repeat this flag"},
    {"seed", read_seed, FIELD(seed), 0, 0, "S", "the random seed for weights, order and augmentation (default: 1)"},
    {"epochs", read_double, FIELD(epochs), 1e-3, 1e6, "N",
     "use each training image N times; this scales the whole schedule (default: the cfg's max_batches)"},
    {"size", read_size, FIELD(size), 8, MAX_SIDE, "N|WxH",
     "the width and height of the network's input (default: chosen from the data)"},
    {"out", read_text, FIELD(run.folder), 0, 0, "DIR",
     "the folder for the run's files (default: backup in the .data file, else backup/)"},
    {"fresh", read_flag, FIELD(run.fresh), 0, 0, NULL, "start from step 0, even if the folder has a checkpoint"},
    {"walltime", read_walltime, FIELD(run.walltime), 0, 0, "HH:MM:SS",
     "save and stop before this much time has passed (default: the job's limit)"},
    {"checkpoint-every", read_double, FIELD(run.checkpoint_seconds), 0, 1e9, "SECONDS",
     "the longest time between two checkpoints (default: 300)"},
    {"keep-every", read_int, FIELD(run.keep_steps), 0, INT32_MAX, "STEPS", "also keep <base>_<step>.weights"},
    {"validate-every", read_int, FIELD(validate_every), 0, INT32_MAX, "STEPS",
     "0 means never (default: after each epoch, and about ten times in a short run)"},
    {"validate-epochs", read_double, FIELD(validate_epochs), 0, 1e6, "N", "the epochs between validations"},
    {"patience", read_int, FIELD(run.patience), 1, INT32_MAX, "N", "finish after N validations without a better score"},
    {"folds", read_int, FIELD(folds), 1, MOST_FOLDS, "K",
     "then cross-validate in K more runs, and list the labels that may be wrong; 1 turns it off"},
    {"trace", read_text, FIELD(run.trace), 0, 0, "FILE", "write a timeline of the first steps, for Perfetto"},
    {"darknet", read_flag, FIELD(darknet), 0, 0, NULL, "name, keep and resume a run's files as darknet does"},
    {"thresh", read_double, FIELD(run.score.map.confidence_threshold), 0, 1, "P",
     "the lowest confidence of a detection, or of an answer that --sort trusts (default: from validation)"},
    {"iou-thresh", read_double, FIELD(run.score.map.iou_threshold), 0, 1, "P",
     "the IoU above which a detection is right (default: 0.5)"},
    {"nms", read_double, FIELD(run.score.map.nms), 0, 1, "IOU",
     "remove a box that overlaps a more confident one of its class by more than this (default: 0.45)"},
    {"all", read_flag, FIELD(all), 0, 0, NULL,
     "score every image of a folder that has no validation part (default: those that the run held out)"},
    {"split", read_split, FIELD(scored), 0, 0, "train|val|test", "which images to score (default: val)"},
    {"points", read_int, FIELD(run.score.map.points), 0, 10001, "N",
     "average the precision at N recalls, such as 11 or 101 (default: 0, the area)"},
    {"top", read_int, FIELD(run.score.top), 1, INT32_MAX, "K", "use a classifier's K most likely classes (default: 5)"},
    {"tile", read_flag, FIELD(tile), 0, 0, NULL, "cover each image with tiles, at the scale that the detector learnt"},
    {"letter-box", read_flag, FIELD(letter_box), 0, 0, NULL, "keep each image's aspect ratio"},
    {"save", read_text, FIELD(filing.save), 0, 0, "DIR",
     "write each picture or video with its boxes and names drawn, and a detector's label file"},
    {"sort", read_text, FIELD(filing.sort), 0, 0, "DIR",
     "copy each image into a folder for its class, or into unsure/; no file is moved or replaced"},
    {"labels", read_text, FIELD(filing.labels), 0, 0, "DIR",
     "write a detector's boxes as YOLO labels, with classes.txt, for a labelling tool"},
    {"explain", read_flag, FIELD(explain), 0, 0, NULL, "draw a heat map of where a classifier looked"},
    {"steps", read_int, FIELD(steps), 1, 1000000, "N", "how many steps to time (default: about two seconds)"},
    {"layers", read_flag, FIELD(layers), 0, 0, NULL, "also give each layer's forward and backward time"},
};

static const Option *find_option(const char *name) {
    for (const Option *option = OPTIONS; option < OPTIONS + COUNT_OF(OPTIONS); option++)
        if (strcmp(name, option->name) == 0)
            return option;
    return NULL;
}

static bool set_default(Options *options, const Option *option) {
    const Options defaults = default_options();
    void *field = (char *)options + option->offset;
    if (option->read == read_text || option->read == read_device)
        free(*(char **)field);
    if (option->read == read_override)
        strings_free(field);
    memcpy(field, (const char *)&defaults + option->offset, option->size);
    return option->read != read_isa || isa_force("auto");
}

bool options_set(Options *options, const char *name, const char *value) {
    const Option *option = find_option(name);
    if (!option)
        return fail("unknown option \"%s\"", name);
    if (!value)
        return set_default(options, option);
    return option->read(option, value, (char *)options + option->offset) ||
           fail("--%s cannot be \"%s\": %s", name, value, error_message());
}

double options_get(const Options *options, const char *name) {
    const Option *option = find_option(name);
    if (!option)
        return NAN;
    const void *field = (const char *)options + option->offset;
    if (option->read == read_double || option->read == read_walltime)
        return *(const double *)field;
    if (option->read == read_memory)
        return (double)*(const size_t *)field;
    return option->read == read_int ? (double)*(const int *)field : NAN;
}

const char *trainer_option_help(const char *option, const char **value) {
    const Option *found = find_option(option);
    *value = found ? found->value : NULL;
    return found ? found->help : NULL;
}
