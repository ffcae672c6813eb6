#include "model/layer_types.h"

#include "base/text.h"
#include "model/heads.h"

#include <float.h>
#include <string.h>

enum { MAX_WINDOW = 1024 };

static const Shape NO_SHAPE = {0, 0, 0};

static void read_activation(Layer *layer, Section *section, Activation fallback) {
    bool silu = strcasecmp(section_text(section, "activation", ""), "silu") == 0;
    layer->operation.activation =
        silu ? ACTIVATION_SWISH : section_choice(section, "activation", fallback, ACTIVATION_NAMES, ACTIVATION_COUNT);
}

static void read_strides(Window *window, Section *section) {
    int stride = section_int(section, "stride", 1, 1, MAX_WINDOW);
    window->stride_x = section_int(section, "stride_x", stride, 1, MAX_WINDOW);
    window->stride_y = section_int(section, "stride_y", stride, 1, MAX_WINDOW);
}

// Adds the layers that `key` lists to the sources.
static void read_sources(Layer *layer, Section *section, const char *key, int most) {
    int *sources = layer->sources + layer->source_count, count = section_ints(section, key, sources, most);
    if (section_text(section, key, "")[0] == '\0')
        section_fault(section, key, "[%s] needs %s=, the layers that it reads", section_name(section), key);
    for (int i = 0; i < count; i++) {
        int written = sources[i];
        sources[i] += written < 0 ? layer->index : 0;
        if (sources[i] < 0 || sources[i] >= layer->index)
            section_fault(section, key, "%s=%d is a missing layer: this is layer %d, which can read layers 0 to %d",
                          key, written, layer->index, layer->index - 1);
    }
    layer->source_count += count;
}

static void read_convolutional(Layer *layer, Section *section) {
    Window *window = &layer->operation.window;
    layer->filters = section_int(section, "filters", 1, 1, MAX_CHANNELS);
    window->size_x = window->size_y = section_int(section, "size", 1, 1, MAX_WINDOW);
    read_strides(window, section);
    window->groups = section_int(section, "groups", 1, 1, MAX_CHANNELS);
    window->dilation = section_int(section, "dilation", 1, 1, MAX_WINDOW);
    if (window->size_x == 1)
        window->dilation = 1;
    int padding = section_int(section, "padding", 0, 0, MAX_WINDOW);
    if (section_flag(section, "pad", false))
        padding = window->size_x / 2;
    layer->padding = 2 * padding;
    window->pad = padding * window->dilation;
    layer->operation.batch_norm = section_flag(section, "batch_normalize", false);
    read_activation(layer, section, ACTIVATION_LOGISTIC);
}

static void read_connected(Layer *layer, Section *section) {
    layer->filters = section_int(section, "output", 1, 1, MAX_CHANNELS);
    layer->operation.batch_norm = section_flag(section, "batch_normalize", false);
    read_activation(layer, section, ACTIVATION_LOGISTIC);
}

static void read_batchnorm(Layer *layer, Section *section) {
    (void)section;
    layer->operation.batch_norm = true;
}

static void read_maxpool(Layer *layer, Section *section) {
    Window *window = &layer->operation.window;
    read_strides(window, section);
    int stride = section_has(section, "stride") ? MAX(window->stride_x, window->stride_y) : 1;
    int size = window->size_x = window->size_y = section_int(section, "size", stride, 1, MAX_WINDOW);
    layer->padding = section_int(section, "padding", size - 1, 0, 2 * (size - 1)); // No window may be all padding.
    window->pad = layer->padding / 2;
}

static void read_dropout(Layer *layer, Section *section) {
    layer->operation.probability = section_float(section, "probability", 0.2f, 0, 0.9999f);
}

static void read_route(Layer *layer, Section *section) {
    layer->source_count = 0;
    read_sources(layer, section, "layers", MAX_SOURCES);
    layer->groups = section_int(section, "groups", 1, 1, MAX_CHANNELS);
    layer->group_id = section_int(section, "group_id", 0, 0, layer->groups - 1);
}

static void read_shortcut(Layer *layer, Section *section) {
    read_sources(layer, section, "from", MAX_SOURCES - 1);
    read_activation(layer, section, ACTIVATION_LINEAR);
}

static void read_product(Layer *layer, Section *section) {
    read_sources(layer, section, "from", 1);
    read_activation(layer, section, ACTIVATION_LINEAR);
}

static void read_scale_channels(Layer *layer, Section *section) {
    read_product(layer, section);
    section_flag(section, "scale_wh", false);
}

static void read_upsample(Layer *layer, Section *section) {
    Window *window = &layer->operation.window;
    window->stride_x = window->stride_y = section_int(section, "stride", 2, 1, MAX_WINDOW);
    layer->operation.scale = section_float(section, "scale", 1, -FLT_MAX, FLT_MAX);
}

static void read_reorg(Layer *layer, Section *section) {
    Window *window = &layer->operation.window;
    window->stride_x = window->stride_y = section_int(section, "stride", 1, 1, MAX_WINDOW);
}

static void read_crop(Layer *layer, Section *section) {
    layer->crop_h = section_int(section, "crop_height", 1, 1, MAX_SIDE);
    layer->crop_w = section_int(section, "crop_width", 1, 1, MAX_SIDE);
    layer->operation.flip = section_flag(section, "flip", false);
    layer->operation.adjust = !section_flag(section, "noadjust", false);
}

static void read_softmax(Layer *layer, Section *section) {
    layer->operation.loss = (ClassLoss){.groups = section_int(section, "groups", 1, 1, MAX_CHANNELS),
                                        .temperature = section_float(section, "temperature", 1, 1e-6f, 1e6f),
                                        .scale = 1};
}

static void read_cost(Layer *layer, Section *section) {
    layer->operation.loss =
        (ClassLoss){.groups = 1, .temperature = 1, .scale = section_float(section, "scale", 1, 0, FLT_MAX)};
}

static Shape same_shape(const Layer *layer, const Shape *in) {
    (void)layer;
    return in[0];
}

static Shape window_shape(const Layer *layer, Shape in, int channels) {
    const Window *window = &layer->operation.window;
    int spare_h = in.h + layer->padding - window->size_y, spare_w = in.w + layer->padding - window->size_x;
    if (spare_h >= 0 && spare_w >= 0)
        return (Shape){spare_h / window->stride_y + 1, spare_w / window->stride_x + 1, channels};
    section_fault(layer->section, "size",
                  "layer %d shrinks to nothing: its %dx%d window does not fit its %dx%dx%d input; raise width and "
                  "height in [net], or pad the layer",
                  layer->index, window->size_x, window->size_y, in.w, in.h, in.c);
    return NO_SHAPE;
}

static Shape convolutional_shape(const Layer *layer, const Shape *in) {
    int groups = layer->operation.window.groups;
    if (in->c % groups == 0 && layer->filters % groups == 0)
        return window_shape(layer, *in, layer->filters);
    section_fault(layer->section, "groups", "groups=%d must divide both the input's %d channels and the %d filters",
                  groups, in->c, layer->filters);
    return NO_SHAPE;
}

static Shape connected_shape(const Layer *layer, const Shape *in) {
    if (layer->in.c == 0 || (in->h == layer->in.h && in->w == layer->in.w))
        return (Shape){1, 1, layer->filters};
    section_fault(layer->section, NULL, "a [connected] layer needs a fixed input size; set random=0");
    return NO_SHAPE;
}

static Shape maxpool_shape(const Layer *layer, const Shape *in) {
    return window_shape(layer, *in, in->c);
}

static Shape avgpool_shape(const Layer *layer, const Shape *in) {
    (void)layer;
    return (Shape){1, 1, in->c};
}

// For two sources that do not go together.
static Shape mismatch(const Layer *layer, const Shape *in, int other, const char *rule) {
    section_fault(layer->section, layer->operation.op == OP_COPY ? "layers" : "from",
                  "layer %d gives %dx%dx%d, but layer %d gives %dx%dx%d; %s", layer->sources[0], in[0].w, in[0].h,
                  in[0].c, layer->sources[other], in[other].w, in[other].h, in[other].c, rule);
    return NO_SHAPE;
}

static Shape route_shape(const Layer *layer, const Shape *in) {
    Shape out = {in->h, in->w, 0};
    for (int i = 0; i < layer->source_count; i++) {
        if (in[i].h != out.h || in[i].w != out.w)
            return mismatch(layer, in, i,
                            "a route joins equal widths and heights: check the layers, and that width and height in "
                            "[net] are multiples of the network's stride, usually 32");
        if (in[i].c % layer->groups != 0) {
            section_fault(layer->section, "groups", "groups=%d must divide the %d channels of layer %d", layer->groups,
                          in[i].c, layer->sources[i]);
            return NO_SHAPE;
        }
        out.c += in[i].c / layer->groups;
    }
    return out;
}

static Shape shortcut_shape(const Layer *layer, const Shape *in) {
    for (int i = 1; i < layer->source_count; i++)
        if (in[i].w / in->w != in[i].h / in->h || in->w / in[i].w != in->h / in[i].h)
            return mismatch(layer, in, i, "a shortcut needs the same whole ratio between widths and between heights");
    return in[0];
}

static Shape scale_channels_shape(const Layer *layer, const Shape *in) {
    if (section_flag(layer->section, "scale_wh", false)) {
        bool fits = in[0].c == 1 && in[0].h == in[1].h && in[0].w == in[1].w;
        return fits ? in[1] : mismatch(layer, in, 1, "the first must have one channel, and the size of the second");
    }
    bool fits = in[0].h == 1 && in[0].w == 1 && in[0].c == in[1].c;
    return fits ? in[1] : mismatch(layer, in, 1, "the first must be 1x1, with the channels of the second");
}

static Shape sam_shape(const Layer *layer, const Shape *in) {
    bool fits = in[0].h == in[1].h && in[0].w == in[1].w && in[0].c == in[1].c;
    return fits ? in[0] : mismatch(layer, in, 1, "[sam] needs equal shapes");
}

static Shape upsample_shape(const Layer *layer, const Shape *in) {
    int stride = layer->operation.window.stride_x;
    return (Shape){in->h * stride, in->w * stride, in->c};
}

static Shape reorg_shape(const Layer *layer, const Shape *in) {
    int stride = layer->operation.window.stride_x;
    if (in->h % stride == 0 && in->w % stride == 0 && in->c % (stride * stride) == 0)
        return (Shape){in->h / stride, in->w / stride, in->c * stride * stride};
    section_fault(layer->section, "stride",
                  "stride=%d must divide the sides of the %dx%dx%d input, and its square the "
                  "channels",
                  stride, in->w, in->h, in->c);
    return NO_SHAPE;
}

static Shape crop_shape(const Layer *layer, const Shape *in) {
    if (layer->crop_h <= in->h && layer->crop_w <= in->w)
        return (Shape){layer->crop_h, layer->crop_w, in->c};
    section_fault(layer->section, "crop_width", "a %dx%d crop does not fit the %dx%d input; make it smaller",
                  layer->crop_w, layer->crop_h, in->w, in->h);
    return NO_SHAPE;
}

static Shape class_loss_shape(const Layer *layer, const Shape *in) {
    int outputs = in->h * in->w * in->c, groups = layer->operation.loss.groups;
    if (outputs % groups == 0)
        return (Shape){1, 1, outputs};
    section_fault(layer->section, "groups", "groups=%d must divide the %d outputs", groups, outputs);
    return NO_SHAPE;
}

static void add_per_channel(Layer *layer, ParameterKind kind, float first) {
    layer->arrays[layer->array_count++] = (ParameterArray){kind, layer->out.c, 1, 1, .first = first};
}

static void add_batch_norm(Layer *layer) {
    if (!layer->operation.batch_norm)
        return;
    add_per_channel(layer, PARAMETER_SCALES, 1);
    add_per_channel(layer, PARAMETER_MEANS, 0);
    add_per_channel(layer, PARAMETER_VARIANCES, 1);
}

// The spread is darknet's.
static void add_filters(Layer *layer) {
    const Window *window = &layer->operation.window;
    ParameterArray weights = {.kind = PARAMETER_WEIGHTS, .rows = layer->filters};
    weights.taps = window->size_y * window->size_x;
    weights.channels = layer->in.c / window->groups;
    weights.spread = sqrtf(2.0f * (float)layer->filters / (float)array_floats(&weights));
    layer->arrays[layer->array_count++] = weights;
}

static void batchnorm_parameters(Layer *layer) {
    add_per_channel(layer, PARAMETER_BIASES, 0);
    add_batch_norm(layer);
}

static void convolutional_parameters(Layer *layer) {
    batchnorm_parameters(layer);
    add_filters(layer);
}

static void connected_parameters(Layer *layer) {
    layer->operation.window.size_y = layer->in.h;
    layer->operation.window.size_x = layer->in.w;
    add_per_channel(layer, PARAMETER_BIASES, 0);
    add_filters(layer);
    add_batch_norm(layer);
}

static const LayerType LAYER_TYPES[] = {
    {"convolutional", "conv", OP_CONVOLUTION, read_convolutional, convolutional_shape, convolutional_parameters,
     REFUSE("antialiasing", "0", "share_index", "", "binary", "0", "xnor", "0", "bin_output", "0", "cbn", "0",
            "flipped", "0", "coordconv", "0", "assisted_excitation", "0", "deform", "0", "sway", "0", "rotate", "0",
            "stretch", "0", "stretch_sway", "0", "grad_centr", "0", "reverse", "0")},
    {"connected", "conn", OP_CONNECTED, read_connected, connected_shape, connected_parameters, NULL},
    {"batchnorm", NULL, OP_BATCHNORM, read_batchnorm, same_shape, batchnorm_parameters, NULL},
    {"maxpool", "max", OP_MAXPOOL, read_maxpool, maxpool_shape, NULL,
     REFUSE("maxpool_depth", "0", "antialiasing", "0")},
    {"avgpool", "avg", OP_AVGPOOL, NULL, avgpool_shape, NULL, NULL},
    {"dropout", NULL, OP_DROPOUT, read_dropout, same_shape, NULL, REFUSE("dropblock", "0")},
    {"route", NULL, OP_COPY, read_route, route_shape, NULL, NULL},
    {"shortcut", NULL, OP_SHORTCUT, read_shortcut, shortcut_shape, NULL,
     REFUSE("weights_type", "none", "weights_normalization", "none", "alpha", "1", "beta", "1")},
    {"scale_channels", NULL, OP_MULTIPLY, read_scale_channels, scale_channels_shape, NULL, NULL},
    {"sam", NULL, OP_MULTIPLY, read_product, sam_shape, NULL, NULL},
    {"upsample", NULL, OP_UPSAMPLE, read_upsample, upsample_shape, NULL, NULL},
    {"reorg", NULL, OP_REORG, read_reorg, reorg_shape, NULL, REFUSE("reverse", "0", "flatten", "0", "extra", "0")},
    {"crop", NULL, OP_CROP, read_crop, crop_shape, NULL,
     REFUSE("angle", "0", "saturation", "1", "exposure", "1", "shift", "0")},
    {"softmax", "soft", OP_SOFTMAX, read_softmax, class_loss_shape, NULL,
     REFUSE("tree", "", "spatial", "0", "noloss", "0")},
    {"cost", NULL, OP_COST, read_cost, class_loss_shape, NULL,
     REFUSE("type", "sse", "ratio", "0", "noobj", "1", "thresh", "0")},
    {"yolo", NULL, OP_DETECT, read_yolo, detector_shape, NULL,
     REFUSE("iou_thresh_kind", "iou", "delta_normalizer", "1", "map", "", "embedding_layer", "")},
    {"yolox", NULL, OP_DETECT, read_yolox, detector_shape, NULL, NULL},
    {"region", NULL, OP_DETECT, read_region, detector_shape, NULL,
     REFUSE("tree", "", "map", "", "coords", "4", "focal_loss", "0", "background", "0", "classfix", "0")},
};

static const char *const REFUSED_EVERYWHERE[] = {"onlyforward", "0", "dontloadscales", "0", "dontsave",      "0",
                                                 "dont_update", "0", "train_only_bn",  "0", "burnin_update", "0",
                                                 "numload",     "0", "clip",           "0", "truth",         "0",
                                                 NULL};

static const LayerType *find_type(Section *section) {
    const char *name = section_name(section), *names[COUNT_OF(LAYER_TYPES)];
    char list[512] = "";
    for (int i = 0; i < COUNT_OF(LAYER_TYPES); i++) {
        const LayerType *type = &LAYER_TYPES[i];
        if (strcmp(name, type->name) == 0 || (type->alias && strcmp(name, type->alias) == 0))
            return type;
        names[i] = type->name;
        append_text(list, sizeof list, "%s%s", i ? ", " : "", type->name);
    }
    const char *nearest = nearest_word(name, names, COUNT_OF(names));
    if (nearest)
        section_fault(section, NULL, "[%s] is not a layer that is implemented; did you mean [%s]?", name, nearest);
    else
        section_fault(section, NULL, "[%s] is not a layer that is implemented; choose one of %s", name, list);
    return NULL;
}

void layer_read(Layer *layer) {
    Section *section = layer->section;
    layer->type = find_type(section);
    if (!layer->type)
        return;
    layer->operation.op = layer->type->op;
    layer->operation.window =
        (Window){.size_y = 1, .size_x = 1, .stride_y = 1, .stride_x = 1, .dilation = 1, .groups = 1};
    layer->sources[0] = layer->index - 1;
    layer->source_count = 1;
    if (layer->type->read)
        layer->type->read(layer, section);
    layer->rate_scale = section_float(section, "learning_rate", 1, 0, FLT_MAX);
    layer->dont_load = section_flag(section, "dontload", false);
    layer->stop_backward = section_int(section, "stopbackward", 0, 0, INT32_MAX);
    // These are read only together with a safetensors or ONNX file.
    ignore_keys(section,
                (const char *const[]){"tensors", "torchvision_tensors", "input_mean", "input_std", "onnx", NULL});
    refuse_keys(section, layer->type->refused);
    refuse_keys(section, REFUSED_EVERYWHERE);
}
