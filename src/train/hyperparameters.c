#include "train/hyperparameters.h"

#include "backends/math/random.h"
#include "base/text.h"
#include "model/layers.h"

#include <float.h>

static const char *const POLICY_NAMES[] = {"constant", "step", "steps", "poly", "exp", "sigmoid", "sgdr"};

static void read_batch(Recipe *recipe, Section *net) {
    int batch = section_int(net, "batch", 1, 1, MAX_BATCH);
    recipe->subdivisions = section_int(net, "subdivisions", 1, 1, MAX_BATCH);
    recipe->subdivisions = MIN(recipe->subdivisions, batch);
    recipe->batch = batch / recipe->subdivisions * recipe->subdivisions;
    recipe->max_batches = section_int(net, "max_batches", 0, 0, INT32_MAX);
}

static void read_schedule(Recipe *recipe, Section *net) {
    recipe->learning_rate = section_float(net, "learning_rate", 0.001f, 0, FLT_MAX);
    recipe->policy = section_choice(net, "policy", POLICY_CONSTANT, POLICY_NAMES, COUNT_OF(POLICY_NAMES));
    recipe->burn_in = section_int(net, "burn_in", 0, 0, INT32_MAX);
    recipe->power = section_float(net, "power", 4, 0, 1000);
    recipe->step = section_int(net, "step", 1, 1, INT32_MAX);
    recipe->scale = section_float(net, "scale", 1, 0, FLT_MAX);
    recipe->gamma = section_float(net, "gamma", 1, -FLT_MAX, FLT_MAX);
    recipe->learning_rate_min = section_float(net, "learning_rate_min", 1e-5f, 0, FLT_MAX);
    recipe->sgdr_cycle = section_int(net, "sgdr_cycle", recipe->max_batches, 1, INT32_MAX);
    recipe->sgdr_mult = section_int(net, "sgdr_mult", 2, 1, 1000);
    recipe->step_count = section_ints(net, "steps", recipe->steps, MAX_RATE_STEPS);
    int scale_count = section_floats(net, "scales", recipe->scales, MAX_RATE_STEPS);
    if (recipe->policy == POLICY_STEPS && (recipe->step_count == 0 || scale_count < recipe->step_count))
        section_fault(net, scale_count ? "scales" : "policy",
                      "policy=steps needs one of scales= for each of steps=, but there are %d and %d", scale_count,
                      recipe->step_count);
    bool stops = false;
    for (int i = 0; i < scale_count; i++)
        stops |= recipe->scales[i] <= 0;
    if (recipe->policy == POLICY_STEPS && stops)
        section_fault(net, "scales", "each of scales must be above 0; write a point for a decimal comma");
    if (recipe->max_batches == 0 &&
        (recipe->policy == POLICY_POLY || (recipe->policy == POLICY_SGDR && !recipe->sgdr_cycle)))
        section_fault(net, "policy", "policy=%s needs max_batches; add it", POLICY_NAMES[recipe->policy]);
}

static void read_optimiser(Recipe *recipe, Section *net) {
    recipe->momentum = section_float(net, "momentum", 0.9f, 0, 1);
    recipe->decay = section_float(net, "decay", 0.0001f, 0, FLT_MAX);
    recipe->adam = section_flag(net, "adam", false);
    recipe->beta1 = section_float(net, "B1", 0.9f, 0, 0.999999f);
    recipe->beta2 = section_float(net, "B2", 0.999f, 0, 0.999999f);
    recipe->epsilon = section_float(net, "eps", 1e-6f, 1e-20f, 1);
    recipe->ema_alpha = section_float(net, "ema_alpha", 0, 0, 1);
}

// A factor and its inverse give the same range, and darknet's files write 0 for none.
static float read_factor(Section *section, const char *key) {
    float factor = section_float(section, key, 1, 0, 100);
    return factor == 0 ? 1 : factor;
}

static void read_augmentation(Recipe *recipe, Section *net) {
    Augmentation *augmentation = &recipe->augmentation;
    *augmentation = NO_AUGMENTATION;
    augmentation->flip = section_flag(net, "flip", true);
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
    recipe->resize_step = section_int(net, "resize_step", 32, 1, MAX_SIDE);
    recipe->max_truths = augmentation->mixup || augmentation->cutmix || augmentation->mosaic ? MAX_MIXED_LABELS : 1;
}

static void read_last_head(Recipe *recipe, const Network *network) {
    const Layer *head = &network->layers[network->layer_count - 1];
    while (!head->head)
        head--;
    recipe->augmentation.jitter = section_float(head->section, "jitter", 0.2f, 0, 0.99f);
    recipe->augmentation.resize = read_factor(head->section, "resize");
    recipe->max_truths = section_int(head->section, "max", 200, 1, MAX_IMAGE_BOXES);
    float random = section_float(head->section, "random", 0, 0, 10);
    recipe->size_range = random == 1 ? 1.4f : random > 0 ? fmaxf(random, 1 / random) : 0;
}

bool recipe_read(Recipe *recipe, const Network *network) {
    // These tune darknet's own use of a GPU, or its chart.
    static const char *const ignored[] = {"loss_scale",       "use_cuda_graph",          "max_chart_loss",
                                          "optimized_memory", "workspace_size_limit_MB", NULL};
    *recipe = (Recipe){0};
    read_batch(recipe, network->net);
    read_schedule(recipe, network->net);
    read_optimiser(recipe, network->net);
    read_augmentation(recipe, network->net);
    if (network->detector)
        read_last_head(recipe, network);
    refuse_keys(network->net, REFUSE("adversarial_lr", "0", "attention", "0", "contrastive", "0", "track", "0",
                                     "time_steps", "1", "weights_reject_freq", "0", "equidistant_point", "0",
                                     "badlabels_rejection_percentage", "0", "num_sigmas_reject_badlabels", "0"));
    ignore_keys(network->net, ignored);
    config_warn_unknown(network->config);
    return config_ok(network->config);
}

AveragingSteps recipe_averaging(const Recipe *recipe) {
    AveragingSteps steps = {recipe->max_batches / 2, recipe->max_batches - 1000};
    return recipe->ema_alpha > 0 && steps.last > steps.first ? steps : (AveragingSteps){0, 0};
}

void recipe_warn(const Recipe *recipe, const Network *network) {
    Section *net = network->net;
    int batch = section_int(net, "batch", 1, 1, MAX_BATCH);
    int subdivisions = section_int(net, "subdivisions", 1, 1, MAX_BATCH);
    if (batch % subdivisions != 0)
        section_warn(net, "subdivisions",
                     "subdivisions=%d does not divide batch=%d: the effective batch is %d, in %d passes", subdivisions,
                     batch, recipe->batch, recipe->subdivisions);
    if (batch == 1)
        section_warn(net, "batch",
                     "batch=1 is darknet's setting for testing: the effective batch is 1; to train well, "
                     "try batch=64, and raise subdivisions to fit the memory");
    if (recipe->max_batches == 0)
        section_warn(net, "max_batches", "without max_batches, training goes on until it is stopped");
    if (recipe->max_batches > 0 && recipe->burn_in > recipe->max_batches)
        section_warn(net, "burn_in",
                     "burn_in=%d outlasts max_batches=%d, so the rate never reaches learning_rate; lower it to a tenth "
                     "of max_batches",
                     recipe->burn_in, recipe->max_batches);
    if (recipe->ema_alpha > 0 && !recipe_averaging(recipe).last)
        section_warn(net, "ema_alpha", "ema_alpha does nothing unless max_batches is above 2000");
}

void recipe_describe(const Recipe *recipe, char text[SCHEDULE_TEXT_BYTES]) {
    size_t size = SCHEDULE_TEXT_BYTES;
    Policy policy = recipe->policy;
    locale_t users = uselocale(plain_numbers());
    snprintf(text, size, "max_batches=%d batch=%d subdivisions=%d learning_rate=%g policy=%s", recipe->max_batches,
             recipe->batch, recipe->subdivisions, (double)recipe->learning_rate, POLICY_NAMES[policy]);
    if (recipe->burn_in)
        append_text(text, size, " burn_in=%d", recipe->burn_in);
    if (recipe->burn_in || policy == POLICY_POLY)
        append_text(text, size, " power=%g", (double)recipe->power);
    if (policy == POLICY_STEP || policy == POLICY_EXP || policy == POLICY_SIGMOID)
        append_text(text, size, " step=%d scale=%g gamma=%g", recipe->step, (double)recipe->scale,
                    (double)recipe->gamma);
    for (int i = 0; policy == POLICY_STEPS && i < recipe->step_count; i++)
        append_text(text, size, "%s%d", i ? "," : " steps=", recipe->steps[i]);
    for (int i = 0; policy == POLICY_STEPS && i < recipe->step_count; i++)
        append_text(text, size, "%s%g", i ? "," : " scales=", (double)recipe->scales[i]);
    if (policy == POLICY_SGDR)
        append_text(text, size, " sgdr_cycle=%d sgdr_mult=%d learning_rate_min=%g", recipe->sgdr_cycle,
                    recipe->sgdr_mult, (double)recipe->learning_rate_min);
    if (recipe->adam)
        append_text(text, size, " adam=1 B1=%g B2=%g eps=%g", (double)recipe->beta1, (double)recipe->beta2,
                    (double)recipe->epsilon);
    else
        append_text(text, size, " momentum=%g", (double)recipe->momentum);
    append_text(text, size, " decay=%g", (double)recipe->decay);
    if (recipe->ema_alpha > 0)
        append_text(text, size, " ema_alpha=%g", (double)recipe->ema_alpha);
    uselocale(users);
}

static double cosine_rate(const Recipe *recipe, int64_t step) {
    int64_t cycle = recipe->sgdr_cycle;
    if (recipe->sgdr_mult == 1)
        step = (step - 1) % cycle + 1;
    for (; step > cycle; cycle *= recipe->sgdr_mult)
        step -= cycle;
    double least = recipe->learning_rate_min;
    return least + (recipe->learning_rate - least) * (1 + cos(M_PI * (double)step / (double)cycle)) / 2;
}

double recipe_rate(const Recipe *recipe, int64_t step) {
    double rate = recipe->learning_rate, n = (double)step;
    if (step < recipe->burn_in)
        return rate * pow(n / recipe->burn_in, recipe->power);
    switch (recipe->policy) {
    case POLICY_STEP: return rate * pow(recipe->scale, floor(n / recipe->step));
    case POLICY_STEPS:
        for (int i = 0; i < recipe->step_count; i++)
            rate *= recipe->steps[i] <= step ? recipe->scales[i] : 1;
        return rate;
    case POLICY_POLY: return rate * pow(fmax(1 - n / recipe->max_batches, 0), recipe->power);
    case POLICY_EXP: return rate * pow(recipe->gamma, n);
    case POLICY_SIGMOID: return rate / (1 + exp(recipe->gamma * (n - recipe->step)));
    case POLICY_SGDR: return cosine_rate(recipe, step);
    default: return rate;
    }
}

Update recipe_update(const Recipe *recipe, int64_t step, int64_t optimiser_step) {
    AveragingSteps averaging = recipe_averaging(recipe);
    return (Update){.rate = (float)recipe_rate(recipe, step),
                    .momentum = recipe->momentum,
                    .decay = recipe->decay,
                    .per_image = 1 / (float)recipe->batch,
                    .per_pass = 1 / (float)recipe->subdivisions,
                    .adam = recipe->adam,
                    .beta1 = recipe->beta1,
                    .beta2 = recipe->beta2,
                    .epsilon = recipe->epsilon,
                    .unbias1 = (float)(1 / (1 - pow(recipe->beta1, (double)optimiser_step))),
                    .unbias2 = (float)(1 / (1 - pow(recipe->beta2, (double)optimiser_step))),
                    .average = step >= averaging.first && step <= averaging.last,
                    .average_keep = recipe->ema_alpha};
}

Shape recipe_input(const Recipe *recipe, Shape input, uint64_t seed, int64_t step) {
    if (recipe->size_range == 0)
        return input;
    Random random = random_stream(seed, RANDOM_INPUT_SIZE, (uint64_t)(step - 1) / 10);
    bool largest = step <= 10 || (recipe->max_batches > 0 && step > recipe->max_batches - 100);
    float factor = largest ? recipe->size_range : random_scale(&random, recipe->size_range);
    float unit = (float)recipe->resize_step;
    return (Shape){(int)lroundf(factor * (float)input.h / unit + 1) * recipe->resize_step,
                   (int)lroundf(factor * (float)input.w / unit + 1) * recipe->resize_step, input.c};
}
