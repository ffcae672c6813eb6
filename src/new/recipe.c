#include "new/recipe.h"

#include "model/class_layers.h"

typedef struct {
    double epochs;
    int least_steps;
    double rate; // In fine-tuning, it is for weights of size 1.
} Schedule;

// By [fine_tunes][detector].
static const Schedule SCHEDULES[2][2] = {{{60, 1000, 0.02}, {100, 2000, 0.004}}, {{10, 150, 0.01}, {25, 450, 0.01}}};
static const Schedule YOLOX_SCHEDULE = {25, 450, 0.002}; // Its filters all have one size, so this is the rate itself.
static const double NEW_LAYERS_RATE = 0.003, YOLOX_CLASSES_RATE = 0.01, ZOOM = 1.25;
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
    Recipe recipe = {.batch = survey->samples < 4000 ? 16 : survey->samples < 32000 ? 32 : 64, .subdivisions = 1};
    while (recipe.batch / recipe.subdivisions > 2 &&
           image_bytes_in_training(network) * recipe.batch / recipe.subdivisions > MOST_PASS_BYTES)
        recipe.subdivisions *= 2;
    // Adam moves every weight by about the rate, and publishers' weights differ several times in size.
    double weight = typical_weight(source, network);
    recipe.fine_tunes = weight > 0;
    const Head *head = network->layers[network->layer_count - 1].head;
    bool is_yolox = recipe.fine_tunes && head && head->anchor_free;
    const Schedule *schedule = is_yolox ? &YOLOX_SCHEDULE : &SCHEDULES[recipe.fine_tunes][survey->detector];
    recipe.learning_rate = two_digits(schedule->rate * (recipe.fine_tunes && !is_yolox ? weight : 1));
    recipe.new_layers_rate = is_yolox ? YOLOX_CLASSES_RATE : NEW_LAYERS_RATE;
    double steps = ceil((epochs > 0 ? epochs : schedule->epochs) * survey->samples / recipe.batch);
    recipe.steps = (int)fmin(epochs > 0 ? steps : fmax(steps, schedule->least_steps), INT32_MAX);
    recipe.epochs = (double)recipe.steps * recipe.batch / survey->samples;
    recipe.warm_up = MIN(recipe.steps / 10, 1000);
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

static void set_default(CfgEditor *editor, const Network *network, const char *comment, const char *key,
                        const char *value) {
    if (!section_has(network->net, key))
        editor_append(editor, 0, "%s%s=%s", comment, key, value);
}

// Colour and mirroring stay as the cfg has them, since its author may know what they do to the classes.
static void write_augmentation(CfgEditor *editor, const Network *network) {
    Shape input = network->input;
    remove_keys(
        editor, 0,
        (const char *const[]){"min_crop", "max_crop", "aspect", "mosaic", "mixup", "cutmix", "antialias", NULL});
    editor_append(editor, 0, "\n# Images are filtered when they shrink, in training and in prediction.\nantialias=1");
    // Darknet's zoom cuts a square, and would stretch it over a wide input.
    if (!network->detector && input.w == input.h)
        editor_append(editor, 0,
                      "# In training, the shorter side is scaled to between these sizes, and a random square is "
                      "used.\nmin_crop=%d\nmax_crop=%d",
                      input.w, (int)(input.w * ZOOM));
    if (!network->detector)
        editor_append(editor, 0, "aspect=1.2");
    set_default(editor, network,
                "# Set flip=0 if a mirrored image has a different meaning, as with letters and digits.\n", "flip", "1");
    set_default(editor, network, "# Colours become up to this many times as strong, and as bright.\n", "saturation",
                "1.3");
    set_default(editor, network, "", "exposure", "1.3");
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
    write_augmentation(editor, network);
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        bool is_new = layer->array_count > 0 && (!keeps_layer(source, layer) || is_class_layer(network, layer));
        write_layer(editor, layer, is_new, recipe);
    }
}
