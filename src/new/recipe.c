#include "new/recipe.h"

#include "model/class_layers.h"

typedef struct {
    double epochs;
    int least_steps, least_batch;
    double rate; // In fine-tuning, it is for weights of size 1.
} Schedule;

// By [fine_tunes][detector].
static const Schedule SCHEDULES[2][2] = {{{60, 1000, 16, 0.02}, {100, 2000, 16, 0.004}},
                                         {{7, 150, 16, 0.02}, {25, 450, 16, 0.01}}};
// Its filters all have one size, so this is the rate itself.
static const Schedule YOLOX_SCHEDULE = {24, 900, 8, 0.002};
static const double NEW_LAYERS_RATE = 0.003, NEW_CLASSIFIER_RATE = 0.004, YOLOX_CLASSES_RATE = 0.01;
static const double USUAL_SIDE = 224, MOST_STRETCH = 2.5, FULL_RATE_STEPS = 400, LEAST_RATE_SHARE = 0.25;
static const double MOST_PASS_BYTES = 3e9; // suits a laptop's memory, and any GPU

// Each output is kept before and after its batch norm, and some deltas are alive too.
static double image_bytes_in_training(const Network *network) {
    double floats = 0;
    for (int i = network_frozen_layers(network, INT64_MAX); i < network->layer_count; i++) {
        Shape out = network->layers[i].out;
        floats += (network->layers[i].array_count ? 2.5 : 1.0) * out.h * out.w * out.c;
    }
    return floats * sizeof(float);
}

static double two_digits(double value) {
    double unit = pow(10, floor(log10(value)) - 1);
    return round(value / unit) * unit;
}

Recipe choose_recipe(const Network *network, const Source *source, const Survey *survey, double epochs) {
    Recipe recipe = {.subdivisions = 1};
    // Adam moves every weight by about the rate, and publishers' weights differ several times in size.
    double weight = typical_weight(source, network);
    recipe.fine_tunes = weight > 0;
    const Head *head = network->layers[network->layer_count - 1].head;
    bool is_yolox = recipe.fine_tunes && head && head->kind == HEAD_YOLOX;
    bool tunes_classifier = recipe.fine_tunes && !survey->detector;
    const Schedule *schedule = is_yolox ? &YOLOX_SCHEDULE : &SCHEDULES[recipe.fine_tunes][survey->detector];
    recipe.batch = survey->samples < 1000    ? schedule->least_batch
                   : survey->samples < 4000  ? 16
                   : survey->samples < 32000 ? 32
                                             : 64;
    while (recipe.batch / recipe.subdivisions > 2 &&
           image_bytes_in_training(network) * recipe.batch / recipe.subdivisions > MOST_PASS_BYTES)
        recipe.subdivisions *= 2;
    recipe.new_layers_rate = is_yolox ? YOLOX_CLASSES_RATE : survey->detector ? NEW_LAYERS_RATE : NEW_CLASSIFIER_RATE;
    // Small images are less like those that the weights know, so there is more to learn. Their epochs also cost little.
    double side = sqrt((double)network->input.w * network->input.h);
    double stretch = tunes_classifier ? fmin(fmax(USUAL_SIDE / side, 1), MOST_STRETCH) : 1;
    double steps = ceil((epochs > 0 ? epochs : round(stretch * schedule->epochs)) * survey->samples / recipe.batch);
    recipe.steps = (int)fmin(epochs > 0 ? steps : fmax(steps, schedule->least_steps), INT32_MAX);
    recipe.epochs = (double)recipe.steps * recipe.batch / survey->samples;
    // A high rate first spoils what a classifier knows, and a short run has no time to learn that again.
    double share = tunes_classifier ? fmin(fmax(recipe.steps / FULL_RATE_STEPS, LEAST_RATE_SHARE), 1) : 1;
    recipe.learning_rate = two_digits(share * schedule->rate * (recipe.fine_tunes && !is_yolox ? weight : 1));
    recipe.warm_up = MIN(recipe.steps / 10, 1000);
    recipe.range = survey->data->index.range;
    recipe.balances = survey->has_rare_classes;
    return recipe;
}

static void remove_keys(CfgEditor *editor, int section, const char *const *keys) {
    for (; *keys; keys++)
        editor_remove(editor, section, *keys);
}

static void write_schedule(CfgEditor *editor, const Recipe *recipe) {
    remove_keys(editor, 0,
                (const char *const[]){"batch",   "subdivisions", "max_batches", "learning_rate", "learning_rate_min",
                                      "burn_in", "power",        "policy",      "steps",         "scales",
                                      "step",    "scale",        "gamma",       "sgdr_cycle",    "sgdr_mult",
                                      "adam",    "B1",           "B2",          "eps",           "momentum",
                                      "decay",   "ema_alpha",    NULL});
    editor_append(
        editor, 0,
        "\n# A step trains on `batch` images. Raise subdivisions to use less memory.\nbatch=%d\nsubdivisions=%d",
        recipe->batch, recipe->subdivisions);
    editor_append(
        editor, 0,
        "# This is %g epochs. `trainer train --epochs N` makes the whole schedule longer or shorter.\nmax_batches=%d",
        round(10 * recipe->epochs) / 10, recipe->steps);
    editor_append(editor, 0,
                  "\n# The learning rate rises for burn_in steps, and then falls along half a cosine curve.\n"
                  "learning_rate=%g\nburn_in=%d\npower=1\npolicy=sgdr\nlearning_rate_min=0\n%s",
                  recipe->learning_rate, recipe->warm_up,
                  recipe->fine_tunes ? "adam=1\ndecay=0" : "momentum=0.9\ndecay=0.0005");
}

// A cfg that turns a change off keeps it off, since its author may know more than a sample shows.
static void write_change(CfgEditor *editor, const Network *network, bool is_safe, const char *key, float on,
                         float off) {
    if (is_safe && section_has(network->net, key))
        return;
    editor_remove(editor, 0, key);
    editor_append(editor, 0, "%s=%g", key, (double)(is_safe ? on : off));
}

static void write_augmentation(CfgEditor *editor, const Network *network, const Recipe *recipe) {
    const bool *is_safe = recipe->is_safe;
    remove_keys(editor, 0,
                (const char *const[]){"min_crop", "max_crop", "aspect", "mosaic", "mixup", "cutmix", "antialias",
                                      "whole_image", "shrink", "balance", "pixel_range",
                                      is_safe[CHANGE_COLOUR] ? NULL : "hue", NULL});
    editor_append(editor, 0, "\n# Images are filtered when they shrink, in training and in prediction.\nantialias=1");
    if (recipe->range.high > recipe->range.low)
        editor_append(editor, 0, "# These values of the images become black and white.\npixel_range=%.7g,%.7g",
                      (double)recipe->range.low, (double)recipe->range.high);
    if (!network->detector)
        editor_append(editor, 0,
                      "# The network sees all of each image. In training, each side becomes up to `shrink` shorter.\n"
                      "whole_image=1\nshrink=0.2");
    if (recipe->balances)
        editor_append(editor, 0, "# The images of rare classes are used more often.\nbalance=1");
    editor_append(editor, 0, "\n# A change is on only where a test on your images showed that it keeps their classes.");
    write_change(editor, network, is_safe[CHANGE_MIRROR], "flip", 1, 0);
    write_change(editor, network, is_safe[CHANGE_UPSIDE_DOWN], "flip_vertical", 1, 0);
    write_change(editor, network, is_safe[CHANGE_BRIGHTNESS], "exposure", COLOUR_FACTOR, 1);
    write_change(editor, network, is_safe[CHANGE_COLOUR], "saturation", COLOUR_FACTOR, 1);
}

static void write_layer(CfgEditor *editor, const Layer *layer, bool is_new, const Recipe *recipe) {
    int section = layer->index + 1;
    remove_keys(
        editor, section,
        (const char *const[]){"tensors", "torchvision_tensors", "input_mean", "input_std", "onnx", "dontload", NULL});
    if (layer->head && section_has(layer->section, "random"))
        editor_set(editor, section, "random", "0");
    if (!is_new || !recipe->fine_tunes)
        return;
    editor_remove(editor, section, "learning_rate");
    editor_append(editor, section,
                  "# This layer has more to learn, so it multiplies the learning rate.\nlearning_rate=%g",
                  two_digits(fmax(recipe->new_layers_rate / recipe->learning_rate, 1)));
}

void write_recipe(CfgEditor *editor, const Network *network, const Source *source, const Recipe *recipe) {
    write_schedule(editor, recipe);
    editor_remove(editor, 0, "prefer_final");
    if (recipe->fine_tunes && !network->detector) {
        editor_remove(editor, 0, "label_smooth_eps");
        editor_append(editor, 0,
                      "# The network learns to be at most about 90%% sure, which makes it better on new images.\n"
                      "label_smooth_eps=0.1\n"
                      "# The last weights are the model, unless an earlier score was clearly higher.\nprefer_final=1");
    }
    write_augmentation(editor, network, recipe);
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        bool is_new = layer->array_count > 0 && (!keeps_layer(source, layer) || is_class_layer(network, layer));
        write_layer(editor, layer, is_new, recipe);
    }
}
