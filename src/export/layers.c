#include "export/layers.h"

#include "base/memory.h"
#include "export/activations.h"

#include <stdlib.h>

enum { AXIS_CHANNELS = 1, AXIS_ROWS = 2, AXIS_COLUMNS = 3 };

typedef struct {
    Graph *graph;
    const Layer *layer;
    Value in[MAX_SOURCES];
    Shape shapes[MAX_SOURCES];
    float *parameters; // the layer's own
} Translation;

static float *array_at(const Translation *work, size_t offset) {
    return work->parameters + (offset - work->layer->parameters_start);
}

// Leaves a factor in `scales` and an offset in `biases`.
static void fold_statistics(const Translation *work) {
    const Parameters *place = &work->layer->parameters;
    float *scales = array_at(work, place->scales), *biases = array_at(work, place->biases);
    for (int i = 0; i < work->layer->out.c; i++) {
        scales[i] /= sqrtf(array_at(work, place->variances)[i] + BATCH_NORM_EPSILON);
        biases[i] -= array_at(work, place->means)[i] * scales[i];
    }
}

static Value batch_norm(const Translation *work) {
    Graph *graph = work->graph;
    const Parameters *place = &work->layer->parameters;
    Integers shape = INTEGERS(1, work->layer->out.c, 1, 1);
    fold_statistics(work);
    Value scaled = NODE(graph, "Mul", NULL, work->in[0], add_floats(graph, shape, array_at(work, place->scales)));
    return NODE(graph, "Add", NULL, scaled, add_floats(graph, shape, array_at(work, place->biases)));
}

// Ours are OHWI, and ONNX's are OIHW.
static Value folded_weights(const Translation *work) {
    const Layer *layer = work->layer;
    const Window *window = &layer->operation.window;
    size_t taps = (size_t)window->size_y * (size_t)window->size_x, channels = (size_t)(layer->in.c / window->groups);
    const float *ours = array_at(work, layer->parameters.weights);
    float *theirs = allocate(layer->weight_count, sizeof *theirs);
    work->graph->message.lacked_memory |= !theirs;
    if (!theirs)
        return work->in[0];
    for (size_t filter = 0; filter < (size_t)layer->filters; filter++) {
        float scale = layer->operation.batch_norm ? array_at(work, layer->parameters.scales)[filter] : 1;
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t channel = 0; channel < channels; channel++)
                theirs[(filter * channels + channel) * taps + tap] = scale * *ours++;
    }
    Integers shape = INTEGERS(layer->filters, (int64_t)channels, window->size_y, window->size_x);
    Value weights = add_floats(work->graph, shape, theirs);
    free(theirs);
    return weights;
}

// With dilation, darknet's output can be longer or shorter than even padding would make it.
static int far_padding(const Window *window, int in, int out, int size, int stride) {
    int needed = (out - 1) * stride + (size - 1) * window->dilation + 1 - in - window->pad;
    return window->pad >= needed && window->pad < needed + stride ? window->pad : needed;
}

static Value convolution(const Translation *work) {
    Graph *graph = work->graph;
    const Layer *layer = work->layer;
    const Window *window = &layer->operation.window;
    if (layer->operation.batch_norm)
        fold_statistics(work);
    int bottom = far_padding(window, layer->in.h, layer->out.h, window->size_y, window->stride_y);
    int right = far_padding(window, layer->in.w, layer->out.w, window->size_x, window->stride_x);
    Value weights = folded_weights(work);
    Value biases = add_floats(graph, INTEGERS(layer->filters), array_at(work, layer->parameters.biases));
    Value out =
        NODE(graph, "Conv",
             WITH(INTEGERS_ARE("kernel_shape", window->size_y, window->size_x),
                  INTEGERS_ARE("strides", window->stride_y, window->stride_x),
                  INTEGERS_ARE("pads", window->pad, window->pad, MAX(bottom, 0), MAX(right, 0)),
                  INTEGERS_ARE("dilations", window->dilation, window->dilation), INTEGER_IS("group", window->groups)),
             work->in[0], weights, biases);
    if (bottom < 0)
        out = add_slice(graph, out, AXIS_ROWS, 0, layer->out.h);
    return right < 0 ? add_slice(graph, out, AXIS_COLUMNS, 0, layer->out.w) : out;
}

static Value max_pool(const Translation *work) {
    const Window *window = &work->layer->operation.window;
    int far = work->layer->padding - window->pad;
    return NODE(work->graph, "MaxPool",
                WITH(INTEGERS_ARE("kernel_shape", window->size_y, window->size_x),
                     INTEGERS_ARE("strides", window->stride_y, window->stride_x),
                     INTEGERS_ARE("pads", window->pad, window->pad, far, far)),
                work->in[0]);
}

static Value enlarged(Graph *graph, Value x, int factor) {
    Value scales = add_floats(graph, INTEGERS(4), (float[]){1, 1, (float)factor, (float)factor});
    return NODE(graph, "Resize",
                WITH(TEXT_IS("mode", "nearest"), TEXT_IS("coordinate_transformation_mode", "asymmetric"),
                     TEXT_IS("nearest_mode", "floor")),
                x, (Value){""}, scales);
}

// Each pixel becomes the corner of a block of zeros.
static Value spread_out(Graph *graph, Value x, Shape shape, int factor) {
    size_t height = (size_t)shape.h * (size_t)factor, width = (size_t)shape.w * (size_t)factor;
    float *mask = allocate(height * width, sizeof *mask);
    graph->message.lacked_memory |= !mask;
    if (!mask)
        return x;
    for (size_t y = 0; y < height; y += (size_t)factor)
        for (size_t column = 0; column < width; column += (size_t)factor)
            mask[y * width + column] = 1;
    Value corners = add_floats(graph, INTEGERS(1, 1, (int64_t)height, (int64_t)width), mask);
    free(mask);
    return NODE(graph, "Mul", NULL, enlarged(graph, x, factor), corners);
}

// What a source adds to a shortcut of another shape, as shortcut_source() has it.
static Value shortcut_term(Graph *graph, Value x, Shape in, Shape out) {
    int read_step = MAX(in.w / out.w, 1), write_step = MAX(out.w / in.w, 1);
    Shape used = {MIN(in.h, out.h), MIN(in.w, out.w), MIN(in.c, out.c)};
    if (used.h != in.h || used.w != in.w || used.c != in.c)
        x = NODE(graph, "Slice", NULL, x, add_integers(graph, INTEGERS(0, 0, 0)),
                 add_integers(graph, INTEGERS(used.c, (int64_t)used.h * read_step, (int64_t)used.w * read_step)),
                 add_integers(graph, INTEGERS(AXIS_CHANNELS, AXIS_ROWS, AXIS_COLUMNS)),
                 add_integers(graph, INTEGERS(1, read_step, read_step)));
    if (write_step > 1)
        x = spread_out(graph, x, used, write_step);
    Shape lacking = {out.h - used.h * write_step, out.w - used.w * write_step, out.c - used.c};
    if (lacking.h == 0 && lacking.w == 0 && lacking.c == 0)
        return x;
    return NODE(graph, "Pad", NULL, x, add_integers(graph, INTEGERS(0, 0, 0, 0, 0, lacking.c, lacking.h, lacking.w)));
}

static Value shortcut(const Translation *work) {
    Value total = work->in[0];
    for (int i = 1; i < work->layer->source_count; i++)
        total = NODE(work->graph, "Add", NULL, total,
                     shortcut_term(work->graph, work->in[i], work->shapes[i], work->layer->out));
    return total;
}

static Value route(const Translation *work) {
    const Layer *layer = work->layer;
    Value parts[MAX_SOURCES];
    for (int i = 0; i < layer->source_count; i++) {
        int64_t channels = work->shapes[i].c / layer->groups, first = layer->group_id * channels;
        parts[i] = layer->groups == 1 ? work->in[i]
                                      : add_slice(work->graph, work->in[i], AXIS_CHANNELS, first, first + channels);
    }
    return add_concat(work->graph, AXIS_CHANNELS, parts, layer->source_count);
}

// Darknet reads its input as fewer and larger planes, and then moves pixels to channels.
static Value reorg(const Translation *work) {
    Graph *graph = work->graph;
    Shape in = work->layer->in, out = work->layer->out;
    int64_t stride = work->layer->operation.window.stride_x;
    Value planes = add_reshape(graph, work->in[0], INTEGERS(0, in.c / (stride * stride), in.h * stride, in.w * stride));
    Value moved = NODE(graph, "SpaceToDepth", WITH(INTEGER_IS("blocksize", stride)), planes);
    return add_reshape(graph, moved, INTEGERS(0, out.c, out.h, out.w));
}

static Value crop(const Translation *work) {
    Shape in = work->layer->in, out = work->layer->out;
    int top = (in.h - out.h) / 2, left = (in.w - out.w) / 2;
    Value rows = add_slice(work->graph, work->in[0], AXIS_ROWS, top, top + out.h);
    Value window = add_slice(work->graph, rows, AXIS_COLUMNS, left, left + out.w);
    return work->layer->operation.adjust ? add_linear(work->graph, window, 2, -1) : window;
}

static Value before_activation(const Translation *work) {
    Graph *graph = work->graph;
    const Operation *operation = &work->layer->operation;
    switch (operation->op) {
    case OP_CONVOLUTION:
    case OP_CONNECTED: return convolution(work);
    case OP_BATCHNORM: return batch_norm(work);
    case OP_MAXPOOL: return max_pool(work);
    case OP_AVGPOOL: return NODE(graph, "GlobalAveragePool", NULL, work->in[0]);
    case OP_SHORTCUT: return shortcut(work);
    case OP_MULTIPLY: return NODE(graph, "Mul", NULL, work->in[1], work->in[0]);
    case OP_COPY: return route(work);
    case OP_UPSAMPLE:
        return add_linear(graph, enlarged(graph, work->in[0], operation->window.stride_x), operation->scale, 0);
    case OP_REORG: return reorg(work);
    case OP_CROP: return crop(work);
    case OP_DROPOUT:
    case OP_SOFTMAX:
    case OP_COST:
    case OP_DETECT:
    case OP_INPUT:
    case OP_COUNT: break;
    }
    return work->in[0];
}

static bool add_layer(Translation *work, StateArray parameters, Value *output) {
    const Layer *layer = work->layer;
    size_t count = layer->parameters_end - layer->parameters_start;
    work->parameters = allocate(count, sizeof(float));
    bool ok = work->parameters &&
              (count == 0 || array_read(parameters, layer->parameters_start, layer->parameters_end, work->parameters));
    if (ok)
        *output = add_activation(work->graph, before_activation(work), layer->operation.activation);
    free(work->parameters);
    return ok;
}

bool add_layers(Graph *graph, const Network *network, StateArray parameters, Value images, Value *outputs) {
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        Translation work = {.graph = graph, .layer = layer};
        for (int i = 0; i < layer->source_count; i++) {
            int source = layer->sources[i];
            work.in[i] = source == NETWORK_INPUT ? images : outputs[source];
            work.shapes[i] = source == NETWORK_INPUT ? network->input : network->layers[source].out;
        }
        if (!add_layer(&work, parameters, &outputs[layer->index]))
            return false;
    }
    return true;
}
