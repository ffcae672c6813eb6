#include "model/hyperparameters.h"

#include "backends/math/random.h"
#include "base/text.h"
#include "dataset/labels/labels.h"

#include <float.h>
#include <string.h>

static const char *const POLICY_NAMES[] = {"constant", "step", "steps", "poly", "exp", "sigmoid", "sgdr"};

static void describe_sgd(const Hyperparameters *hyper, char *text, size_t size) {
    append_text(text, size, " momentum=%g", (double)hyper->momentum);
}

static void describe_adam(const Hyperparameters *hyper, char *text, size_t size) {
    append_text(text, size, " adam=1 B1=%g B2=%g eps=%g", (double)hyper->beta1, (double)hyper->beta2,
                (double)hyper->epsilon);
}

static const struct {
    const char *key; // <key>=1 in [net] chooses it, and checkpoints name it so. SGD is the default.
    void (*describe)(const Hyperparameters *hyper, char *text, size_t size);
} OPTIMISERS[] = {[OPTIMISER_SGD] = {NULL, describe_sgd}, [OPTIMISER_ADAM] = {"adam", describe_adam}};

static int stated_subdivisions(const Hyperparameters *hyper, Section *net) {
    return hyper->automatic_subdivisions ? 1 : section_int(net, "subdivisions", 1, 1, MAX_BATCH);
}

static void read_batch(Hyperparameters *hyper, Section *net) {
    int batch = section_int(net, "batch", 1, 1, MAX_BATCH);
    hyper->automatic_subdivisions = strcasecmp(section_text(net, "subdivisions", ""), "auto") == 0;
    hyper->subdivisions = stated_subdivisions(hyper, net);
    hyper->subdivisions = MIN(hyper->subdivisions, batch);
    hyper->batch = batch / hyper->subdivisions * hyper->subdivisions;
    hyper->max_batches = section_int(net, "max_batches", 0, 0, INT32_MAX);
}

static void read_schedule(Hyperparameters *hyper, Section *net) {
    hyper->learning_rate = section_float(net, "learning_rate", 0.001f, 0, FLT_MAX);
    hyper->policy = section_choice(net, "policy", POLICY_CONSTANT, POLICY_NAMES, COUNT_OF(POLICY_NAMES));
    hyper->burn_in = section_int(net, "burn_in", 0, 0, INT32_MAX);
    hyper->power = section_float(net, "power", 4, 0, 1000);
    hyper->step = section_int(net, "step", 1, 1, INT32_MAX);
    hyper->scale = section_float(net, "scale", 1, 0, FLT_MAX);
    hyper->gamma = section_float(net, "gamma", 1, -FLT_MAX, FLT_MAX);
    hyper->learning_rate_min = section_float(net, "learning_rate_min", 1e-5f, 0, FLT_MAX);
    hyper->sgdr_cycle = section_int(net, "sgdr_cycle", hyper->max_batches, 1, INT32_MAX);
    hyper->sgdr_mult = section_int(net, "sgdr_mult", 2, 1, 1000);
    hyper->step_count = section_ints(net, "steps", hyper->steps, MAX_RATE_STEPS);
    int scale_count = section_floats(net, "scales", hyper->scales, MAX_RATE_STEPS);
    if (hyper->policy == POLICY_STEPS && (hyper->step_count == 0 || scale_count < hyper->step_count))
        section_fault(net, scale_count ? "scales" : "policy",
                      "policy=steps needs one of scales= for each of steps=, but there are %d and %d", scale_count,
                      hyper->step_count);
    bool stops = false;
    for (int i = 0; i < scale_count; i++)
        stops |= hyper->scales[i] <= 0;
    if (hyper->policy == POLICY_STEPS && stops)
        section_fault(net, "scales", "each of scales must be above 0; write 0.1, not 0,1");
    if (hyper->max_batches == 0 &&
        (hyper->policy == POLICY_POLY || (hyper->policy == POLICY_SGDR && !hyper->sgdr_cycle)))
        section_fault(net, "policy", "policy=%s needs max_batches; add it", POLICY_NAMES[hyper->policy]);
}

static void read_optimiser(Hyperparameters *hyper, Section *net) {
    hyper->momentum = section_float(net, "momentum", 0.9f, 0, 1);
    hyper->decay = section_float(net, "decay", 0.0001f, 0, FLT_MAX);
    for (int i = OPTIMISER_SGD + 1; i < COUNT_OF(OPTIMISERS); i++)
        if (section_flag(net, OPTIMISERS[i].key, false))
            hyper->optimiser = i;
    hyper->beta1 = section_float(net, "B1", 0.9f, 0, 0.999999f);
    hyper->beta2 = section_float(net, "B2", 0.999f, 0, 0.999999f);
    hyper->epsilon = section_float(net, "eps", 1e-6f, 1e-20f, 1);
    hyper->ema_alpha = section_float(net, "ema_alpha", 0, 0, 1);
}

// A factor and its inverse give the same range, and darknet's files write 0 for none.
static float read_factor(Section *section, const char *key) {
    float factor = section_float(section, key, 1, 0, 100);
    return factor == 0 ? 1 : factor;
}

static void read_augmentation(Hyperparameters *hyper, Section *net) {
    Augmentation *augmentation = &hyper->augmentation;
    *augmentation = NO_AUGMENTATION;
    augmentation->flip = section_flag(net, "flip", true);
    augmentation->flip_vertical = section_flag(net, "flip_vertical", false);
    augmentation->hue = section_float(net, "hue", 0, 0, 1);
    augmentation->saturation = read_factor(net, "saturation");
    augmentation->exposure = read_factor(net, "exposure");
    augmentation->aspect = read_factor(net, "aspect");
    augmentation->angle = section_float(net, "angle", 0, 0, 360);
    augmentation->min_crop = section_int(net, "min_crop", 0, 1, 4 * MAX_SIDE);
    augmentation->max_crop = section_int(net, "max_crop", 0, MAX(augmentation->min_crop, 1), 4 * MAX_SIDE);
    augmentation->mixup = section_flag(net, "mixup", false);
    augmentation->cutmix = section_flag(net, "cutmix", false);
    augmentation->mosaic = section_flag(net, "mosaic", false);
    augmentation->blur = section_int(net, "blur", 0, 0, 255);
    augmentation->gaussian_noise = section_int(net, "gaussian_noise", 0, 0, 255);
    augmentation->letter_box = section_flag(net, "letter_box", false);
    hyper->prefer_final = section_flag(net, "prefer_final", false);
    hyper->antialias = section_flag(net, "antialias", false);
    float range[2] = {0, 0};
    int ends = section_floats(net, "pixel_range", range, 2);
    hyper->pixel_range = (PixelRange){range[0], range[1]};
    if (ends == 1 || (ends == 2 && range[0] >= range[1]))
        section_fault(net, "pixel_range",
                      "pixel_range takes the value of black and then a higher one, such as 7000,8000");
    hyper->resize_step = section_int(net, "resize_step", 32, 1, MAX_SIDE);
    hyper->max_truths = augmentation->mixup || augmentation->cutmix || augmentation->mosaic ? MAX_MIXED_LABELS : 1;
}

static void read_classifiers_keys(Augmentation *augmentation, Section *net) {
    augmentation->whole_image = section_flag(net, "whole_image", false);
    augmentation->shrink = section_float(net, "shrink", 0, 0, 0.9f);
    augmentation->balance = section_flag(net, "balance", false);
}

static void read_last_head(Hyperparameters *hyper, const Network *network) {
    const Layer *head = network_last_head(network);
    hyper->augmentation.jitter = section_float(head->section, "jitter", 0.2f, 0, 0.99f);
    hyper->augmentation.resize = read_factor(head->section, "resize");
    hyper->augmentation.min_visible = section_float(head->section, "min_visible", 0, 0, 1);
    hyper->max_truths = section_int(head->section, "max", 200, 1, MAX_IMAGE_BOXES);
    Section *net = network->net;
    hyper->tiling = (Tiling){section_int(net, "tiles", 0, 0, 1000000),
                             section_int(net, "tile_width", network->input.w, 8, MAX_SIDE),
                             section_int(net, "tile_height", network->input.h, 8, MAX_SIDE),
                             section_float(net, "tile_overlap", 0.3f, 0, 0.9f)};
    float random = section_float(head->section, "random", 0, 0, 10);
    hyper->size_range = random == 1 ? 1.4f : random > 0 ? fmaxf(random, 1 / random) : 0;
}

bool hyper_read(Hyperparameters *hyper, const Network *network) {
    // These tune darknet's own use of a GPU, or its chart.
    static const char *const ignored[] = {"loss_scale",       "use_cuda_graph",          "max_chart_loss",
                                          "optimized_memory", "workspace_size_limit_MB", NULL};
    *hyper = (Hyperparameters){.start_weights = section_text(network->net, "start_weights", ""), .stretch = 1};
    read_batch(hyper, network->net);
    read_schedule(hyper, network->net);
    read_optimiser(hyper, network->net);
    read_augmentation(hyper, network->net);
    if (network->detector)
        read_last_head(hyper, network);
    else
        read_classifiers_keys(&hyper->augmentation, network->net);
    refuse_keys(network->net, REFUSE("adversarial_lr", "0", "attention", "0", "contrastive", "0", "track", "0",
                                     "time_steps", "1", "weights_reject_freq", "0", "equidistant_point", "0",
                                     "badlabels_rejection_percentage", "0", "num_sigmas_reject_badlabels", "0"));
    ignore_keys(network->net, ignored);
    config_warn_unknown(network->config);
    return config_ok(network->config);
}

static int stretched(int steps, double factor) {
    return steps > 0 ? (int)fmin(fmax(round(steps * factor), 1), INT32_MAX) : steps;
}

void hyper_stretch(Hyperparameters *hyper, int max_batches) {
    double factor = hyper->max_batches > 0 ? (double)max_batches / hyper->max_batches : 1;
    hyper->stretch *= factor;
    hyper->max_batches = max_batches;
    hyper->burn_in = stretched(hyper->burn_in, factor);
    hyper->step = stretched(hyper->step, factor);
    hyper->sgdr_cycle = stretched(hyper->sgdr_cycle, factor);
    for (int i = 0; i < hyper->step_count; i++)
        hyper->steps[i] = stretched(hyper->steps[i], factor);
    if (hyper->policy == POLICY_EXP)
        hyper->gamma = (float)pow(hyper->gamma, 1 / factor);
    if (hyper->policy == POLICY_SIGMOID)
        hyper->gamma = (float)(hyper->gamma / factor);
}

AveragingSteps averaging_steps(const Hyperparameters *hyper) {
    AveragingSteps steps = {hyper->max_batches / 2, hyper->max_batches - AVERAGE_ADOPTION_STEPS};
    return hyper->ema_alpha > 0 && steps.last > steps.first ? steps : (AveragingSteps){0, 0};
}

void hyper_warn(const Hyperparameters *hyper, const Network *network) {
    Section *net = network->net;
    int batch = section_int(net, "batch", 1, 1, MAX_BATCH);
    int subdivisions = stated_subdivisions(hyper, net);
    if (batch % subdivisions != 0)
        section_warn(net, "subdivisions",
                     "subdivisions=%d does not divide batch=%d: the effective batch is %d, in %d passes", subdivisions,
                     batch, hyper->batch, hyper->subdivisions);
    if (batch == 1)
        section_warn(net, "batch",
                     "batch=1 is darknet's setting for testing: the effective batch is 1; to train well, "
                     "try batch=64, and raise subdivisions to fit the memory");
    if (hyper->max_batches == 0)
        section_warn(net, "max_batches", "without max_batches, training goes on until it is stopped");
    if (hyper->max_batches > 0 && hyper->burn_in > hyper->max_batches)
        section_warn(
            net, "burn_in",
            "burn_in=%d is more than max_batches=%d, so the rate never reaches learning_rate; lower it to a tenth "
            "of max_batches",
            hyper->burn_in, hyper->max_batches);
    if (hyper->ema_alpha > 0 && !averaging_steps(hyper).last)
        section_warn(net, "ema_alpha", "ema_alpha does nothing unless max_batches is above 2000");
}

void hyper_describe(const Hyperparameters *hyper, char text[SCHEDULE_TEXT_BYTES]) {
    size_t size = SCHEDULE_TEXT_BYTES;
    Policy policy = hyper->policy;
    locale_t users = uselocale(plain_numbers());
    snprintf(text, size, "max_batches=%d batch=%d subdivisions=", hyper->max_batches, hyper->batch);
    if (hyper->automatic_subdivisions)
        append_text(text, size, "auto");
    else
        append_text(text, size, "%d", hyper->subdivisions);
    append_text(text, size, " learning_rate=%g policy=%s", (double)hyper->learning_rate, POLICY_NAMES[policy]);
    if (hyper->burn_in)
        append_text(text, size, " burn_in=%d", hyper->burn_in);
    if (hyper->burn_in || policy == POLICY_POLY)
        append_text(text, size, " power=%g", (double)hyper->power);
    if (policy == POLICY_STEP || policy == POLICY_EXP || policy == POLICY_SIGMOID)
        append_text(text, size, " step=%d scale=%g gamma=%g", hyper->step, (double)hyper->scale, (double)hyper->gamma);
    for (int i = 0; policy == POLICY_STEPS && i < hyper->step_count; i++)
        append_text(text, size, "%s%d", i ? "," : " steps=", hyper->steps[i]);
    for (int i = 0; policy == POLICY_STEPS && i < hyper->step_count; i++)
        append_text(text, size, "%s%g", i ? "," : " scales=", (double)hyper->scales[i]);
    if (policy == POLICY_SGDR)
        append_text(text, size, " sgdr_cycle=%d sgdr_mult=%d learning_rate_min=%g", hyper->sgdr_cycle, hyper->sgdr_mult,
                    (double)hyper->learning_rate_min);
    OPTIMISERS[hyper->optimiser].describe(hyper, text, size);
    append_text(text, size, " decay=%g", (double)hyper->decay);
    if (hyper->ema_alpha > 0)
        append_text(text, size, " ema_alpha=%g", (double)hyper->ema_alpha);
    uselocale(users);
}

const char *optimiser_name(Optimiser optimiser) {
    return optimiser == OPTIMISER_SGD ? "sgd" : OPTIMISERS[optimiser].key;
}

Optimiser optimiser_named(const char *name) {
    for (int i = OPTIMISER_SGD + 1; i < COUNT_OF(OPTIMISERS); i++)
        if (strcmp(name, OPTIMISERS[i].key) == 0)
            return i;
    return OPTIMISER_SGD;
}

bool uses_state(const Hyperparameters *hyper, State state) {
    if (state == STATE_SECOND_MOMENT)
        return has_second_moment(hyper->optimiser);
    return state != STATE_AVERAGE || averaging_steps(hyper).last > 0;
}

static double cosine_rate(const Hyperparameters *hyper, int64_t step) {
    int64_t cycle = hyper->sgdr_cycle;
    if (hyper->sgdr_mult == 1)
        step = (step - 1) % cycle + 1;
    for (; step > cycle; cycle *= hyper->sgdr_mult)
        step -= cycle;
    double least = hyper->learning_rate_min;
    return least + (hyper->learning_rate - least) * (1 + cos(M_PI * (double)step / (double)cycle)) / 2;
}

double rate_at(const Hyperparameters *hyper, int64_t step) {
    double rate = hyper->learning_rate, n = (double)step;
    if (step < hyper->burn_in)
        return rate * pow(n / hyper->burn_in, hyper->power);
    switch (hyper->policy) {
    case POLICY_STEP: return rate * pow(hyper->scale, floor(n / hyper->step));
    case POLICY_STEPS:
        for (int i = 0; i < hyper->step_count; i++)
            rate *= hyper->steps[i] <= step ? hyper->scales[i] : 1;
        return rate;
    case POLICY_POLY: return rate * pow(fmax(1 - n / hyper->max_batches, 0), hyper->power);
    case POLICY_EXP: return rate * pow(hyper->gamma, n);
    case POLICY_SIGMOID: return rate / (1 + exp(hyper->gamma * (n - hyper->step)));
    case POLICY_SGDR: return cosine_rate(hyper, step);
    default: return rate;
    }
}

Update update_at(const Hyperparameters *hyper, int64_t step, int64_t optimiser_step, int passes) {
    AveragingSteps averaging = averaging_steps(hyper);
    return (Update){
        .rate = (float)rate_at(hyper, step),
        .momentum = hyper->momentum,
        .decay = hyper->decay,
        .per_image = 1 / (float)hyper->batch,
        .per_pass = 1 / (float)passes,
        .optimiser = hyper->optimiser,
        .beta1 = hyper->beta1,
        .beta2 = hyper->beta2,
        .epsilon = hyper->epsilon,
        .unbias1 = (float)(1 / (1 - pow(hyper->beta1, (double)optimiser_step))),
        .unbias2 = (float)(1 / (1 - pow(hyper->beta2, (double)optimiser_step))),
        .average = step >= averaging.first && step <= averaging.last,
        .average_keep = hyper->ema_alpha,
    };
}

Shape input_at(const Hyperparameters *hyper, Shape input, uint64_t seed, int64_t step) {
    if (hyper->size_range == 0)
        return input;
    Random random = random_stream(seed, RANDOM_INPUT_SIZE, (uint64_t)(step - 1) / 10);
    bool largest = step <= 10 || (hyper->max_batches > 0 && step > hyper->max_batches - 100);
    float factor = largest ? hyper->size_range : random_scale(&random, hyper->size_range);
    float unit = (float)hyper->resize_step;
    return (Shape){(int)lroundf(factor * (float)input.h / unit + 1) * hyper->resize_step,
                   (int)lroundf(factor * (float)input.w / unit + 1) * hyper->resize_step, input.c};
}
