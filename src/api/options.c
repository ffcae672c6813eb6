#include "api/options.h"

#include "base/isa.h"
#include "base/memory.h"
#include "base/team.h"
#include "base/text.h"
#include "eval/detections.h"
#include "runtime/engine.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

Options default_options(void) {
    return (Options){.seed = 1,
                     .walltime = INFINITY,
                     .checkpoint_every = 300,
                     .validate_every = -1,
                     .validate_epochs = 1,
                     .thresh = PREDICTION_THRESHOLD,
                     .iou_thresh = 0.5};
}

void options_free(Options *options) {
    free(options->device);
    free(options->data);
    free(options->out);
    free(options->trace);
    strings_free(&options->overrides);
}

typedef struct Option Option;
// Gives its mend as the error.
typedef bool OptionReader(const Option *option, const char *value, void *field);

struct Option {
    const char *name;
    OptionReader *read;
    size_t offset;
    double least, most;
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

static bool read_precision(const Option *option, const char *value, void *field) {
    (void)option;
    static const char *const names[] = {
        [PRECISION_AUTO] = "auto", [PRECISION_FP32] = "fp32", [PRECISION_MIXED] = "mixed"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(value, names[i]) == 0) {
            *(Precision *)field = (Precision)i;
            return true;
        }
    return fail("choose auto, fp32 or mixed");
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
    if (value[0] == '=' || !strchr(value, '='))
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

#define FIELD(name) offsetof(Options, name)

static const Option OPTIONS[] = {
    {"threads", read_int, FIELD(threads), 1, MAX_THREADS},
    {"mem", read_memory, FIELD(memory), 0, 0},
    {"device", read_device, FIELD(device), 0, 0},
    {"precision", read_precision, FIELD(precision), 0, 0},
    {"isa", read_isa, 0, 0, 0},
    {"data", read_text, FIELD(data), 0, 0},
    {"out", read_text, FIELD(out), 0, 0},
    {"trace", read_text, FIELD(trace), 0, 0},
    {"seed", read_seed, FIELD(seed), 0, 0},
    {"set", read_override, FIELD(overrides), 0, 0},
    {"walltime", read_walltime, FIELD(walltime), 0, 0},
    {"checkpoint-every", read_double, FIELD(checkpoint_every), 0, 1e9},
    {"keep-every", read_int, FIELD(keep_every), 0, INT32_MAX},
    {"patience", read_int, FIELD(patience), 1, INT32_MAX},
    {"validate-every", read_int, FIELD(validate_every), 0, INT32_MAX},
    {"validate-epochs", read_double, FIELD(validate_epochs), 0, 1e6},
    {"fresh", read_flag, FIELD(fresh), 0, 0},
    {"darknet", read_flag, FIELD(darknet), 0, 0},
    {"thresh", read_double, FIELD(thresh), 0, 1},
    {"iou-thresh", read_double, FIELD(iou_thresh), 0, 1},
    {"points", read_int, FIELD(points), 0, 10001},
    {"top", read_int, FIELD(top), 1, INT32_MAX},
    {"letter-box", read_flag, FIELD(letter_box), 0, 0},
    {"steps", read_int, FIELD(steps), 1, 1000000},
    {"layers", read_flag, FIELD(layers), 0, 0},
};

bool options_set(Options *options, const char *name, const char *value) {
    for (int i = 0; i < COUNT_OF(OPTIONS); i++)
        if (strcmp(name, OPTIONS[i].name) == 0)
            return OPTIONS[i].read(&OPTIONS[i], value, (char *)options + OPTIONS[i].offset) ||
                   fail("--%s cannot be \"%s\": %s", name, value, error_message());
    return fail("unknown option \"%s\"", name);
}
