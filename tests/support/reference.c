#include "support/reference.h"

#include "backends/math/layers.h"
#include "base/memory.h"
#include "support/reference_heads.h"

#include <stdlib.h>
#include <string.h>

static const double KINK_REACH = 1e-4;

// One layer, in one direction.
typedef struct {
    Reference *reference;
    const Layer *layer;
    ReferenceValues *self, *in;
    int images;
    bool backward;
} Step;

static size_t volume(Shape shape) {
    return (size_t)shape.h * shape.w * shape.c;
}

static size_t at(Shape shape, int image, int y, int x, int c) {
    return (((size_t)image * shape.h + y) * shape.w + x) * shape.c + c;
}

// The place of the `flat`th value of an image in darknet's order.
static size_t at_chw(Shape shape, int image, int flat) {
    return at(shape, image, flat / shape.w % shape.h, flat % shape.w, flat / (shape.h * shape.w));
}

static bool inside(Shape shape, int y, int x) {
    return y >= 0 && y < shape.h && x >= 0 && x < shape.w;
}

static ReferenceValues *source(const Step *step, int index) {
    return &step->reference->values[step->layer->sources[index]];
}

static bool crosses_kink(Reference *reference, double distance) {
    if (reference->kink_count == MAX_KINKS)
        return false;
    int number = reference->kink_count++;
    reference->kinks[number] = (Kink){number, distance};
    return reference->crossed[number];
}

double reference_activation(Activation kind, double x) {
    switch (kind) {
    case ACTIVATION_RELU: return fmax(x, 0);
    case ACTIVATION_LEAKY: return fmax(x, 0.1 * x);
    case ACTIVATION_RELIE: return fmax(x, 0.01 * x);
    case ACTIVATION_LOGISTIC: return 1 / (1 + exp(-x));
    case ACTIVATION_SWISH: return x / (1 + exp(-x));
    case ACTIVATION_MISH: return x * tanh(log1p(exp(x)));
    case ACTIVATION_HARD_MISH: return x * fmin(2, fmax(0, x + 2)) / 2;
    case ACTIVATION_TANH: return tanh(x);
    case ACTIVATION_RELU6: return fmin(6, fmax(0, x));
    case ACTIVATION_HARDTAN: return fmin(1, fmax(-1, x));
    case ACTIVATION_ELU: return x > 0 ? x : exp(x) - 1;
    case ACTIVATION_SELU: return x > 0 ? 1.0507 * x : 1.0507 * 1.6732 * (exp(x) - 1);
    case ACTIVATION_GELU: return x * (1 + tanh(0.797885 * x + 0.035677 * x * x * x)) / 2;
    case ACTIVATION_LOGGY: return tanh(x / 2);
    case ACTIVATION_RAMP: return fmax(x, 0) + 0.1 * x;
    case ACTIVATION_LHTAN: return 0.001 * x + 0.999 * fmin(1, fmax(0, x));
    case ACTIVATION_PLSE: return 0.5 + 0.01 * x + 0.115 * fmin(4, fmax(-4, x));
    case ACTIVATION_STAIR: return floor(x / 2) + fmax(0, x - 2 * floor(x / 2) - 1);
    default: return x;
    }
}

// From the left, which is darknet's choice at exactly 0.
static double slope(Activation kind, double x) {
    const double step = 1.0 / (1 << 27);
    return (reference_activation(kind, x) - reference_activation(kind, x - step)) / step;
}

static double slope_minding_kinks(Reference *reference, Activation kind, double x) {
    double own = slope(kind, x), corner = round(x); // Every corner is at a whole number.
    if (x == corner || fabs(x - corner) > KINK_REACH)
        return own;
    double other = slope(kind, x < corner ? corner + KINK_REACH : corner - KINK_REACH);
    return fabs(other - own) > 0.01 && crosses_kink(reference, fabs(x - corner)) ? other : own;
}

static void activation(const Step *step) {
    ReferenceValues *self = step->self;
    Activation kind = step->layer->operation.activation;
    for (size_t i = 0; i < step->images * volume(self->shape); i++) {
        if (!step->backward) {
            self->out[i] = reference_activation(kind, self->linear[i]);
            continue;
        }
        if (kind != ACTIVATION_LINEAR)
            self->delta[i] *= slope_minding_kinks(step->reference, kind, self->linear[i]);
        step->reference->delta_energy[step->layer->index] += self->delta[i] * self->delta[i];
    }
}

static void normalise_channel(const Step *step, int c, size_t pixels) {
    Reference *reference = step->reference;
    const Parameters *place = &step->layer->parameters;
    double *raw = step->self->raw + c, count = (double)pixels;
    size_t stride = (size_t)step->self->shape.c;
    double mean = reference->parameters[place->means + c], variance = reference->parameters[place->variances + c];
    if (reference->pass.training && step->layer->index >= reference->pass.frozen_layers) {
        mean = variance = 0;
        for (size_t i = 0; i < pixels; i++)
            mean += raw[i * stride] / count;
        for (size_t i = 0; i < pixels; i++)
            variance += (raw[i * stride] - mean) * (raw[i * stride] - mean) / count;
        reference->deltas[place->means + c] += mean;
        reference->deltas[place->variances + c] += variance * count / fmax(1, count - 1);
    }
    step->self->spread[c] = sqrt(variance + 1e-5);
    for (size_t i = 0; i < pixels; i++)
        raw[i * stride] = (raw[i * stride] - mean) / step->self->spread[c];
}

// Between `raw` and `linear`.
static void bias_or_batch_norm(const Step *step) {
    ReferenceValues *self = step->self;
    const Parameters *place = &step->layer->parameters;
    bool norm = step->layer->operation.batch_norm;
    size_t channels = (size_t)self->shape.c, count = step->images * volume(self->shape), pixels = count / channels;
    for (size_t c = 0; c < channels; c++) {
        double scale = norm ? step->reference->parameters[place->scales + c] : 1, sum = 0, moment = 0;
        if (!step->backward) {
            if (norm)
                normalise_channel(step, (int)c, pixels);
            for (size_t i = c; i < count; i += channels)
                self->linear[i] = scale * self->raw[i] + step->reference->parameters[place->biases + c];
            continue;
        }
        for (size_t i = c; i < count; i += channels) {
            sum += self->delta[i];
            moment += self->delta[i] * self->raw[i];
        }
        step->reference->deltas[place->biases + c] += sum;
        if (!norm)
            continue;
        step->reference->deltas[place->scales + c] += moment;
        for (size_t i = c; i < count; i += channels)
            self->delta[i] =
                scale / self->spread[c] * (self->delta[i] - (sum + moment * self->raw[i]) / (double)pixels);
    }
}

// Every filter's product with one pixel of its window.
static void convolve_tap(const Step *step, size_t out_pixel, size_t in_pixel, int tap) {
    const Window *window = &step->layer->operation.window;
    int members = step->self->shape.c / window->groups, depth = step->in->shape.c / window->groups;
    for (int filter = 0; filter < step->self->shape.c; filter++) {
        size_t in = in_pixel + (size_t)(filter / members) * depth;
        size_t first =
            step->layer->parameters.weights + ((size_t)filter * window->size_y * window->size_x + tap) * depth;
        const double *weights = step->reference->parameters + first, *values = step->in->out + in;
        double *weight_deltas = step->reference->deltas + first, *in_deltas = step->in->delta + in;
        double delta = step->self->delta[out_pixel + filter], sum = 0;
        // Most of the op tests' time is spent in these two loops.
        if (step->backward) {
#pragma omp simd
            for (int c = 0; c < depth; c++) {
                weight_deltas[c] += delta * values[c];
                in_deltas[c] += delta * weights[c];
            }
        } else {
#pragma omp simd reduction(+ : sum)
            for (int c = 0; c < depth; c++)
                sum += weights[c] * values[c];
        }
        step->self->raw[out_pixel + filter] += sum;
    }
}

static void convolve_pixel(const Step *step, int image, int y, int x) {
    const Window *window = &step->layer->operation.window;
    int border = step->layer->padding / 2 * window->dilation;
    for (int tap = 0; tap < window->size_y * window->size_x; tap++) {
        int in_y = y * window->stride_y + tap / window->size_x * window->dilation - border;
        int in_x = x * window->stride_x + tap % window->size_x * window->dilation - border;
        if (inside(step->in->shape, in_y, in_x))
            convolve_tap(step, at(step->self->shape, image, y, x, 0), at(step->in->shape, image, in_y, in_x, 0), tap);
    }
}

// Says that output `out` has `weight` times value `in` of `from` in it.
static void connect(const Step *step, size_t out, ReferenceValues *from, size_t in, double weight) {
    if (step->backward)
        from->delta[in] += weight * step->self->delta[out];
    else
        (step->layer->operation.batch_norm ? step->self->raw : step->self->linear)[out] += weight * from->out[in];
}

static size_t pool_winner(const Step *step, int image, Position p) {
    const Window *window = &step->layer->operation.window;
    size_t winner = 0, runner_up = 0;
    double best = -INFINITY, second = -INFINITY;
    for (int tap = 0; tap < window->size_y * window->size_x; tap++) {
        int y = p.y * window->stride_y + tap / window->size_x - step->layer->padding / 2;
        int x = p.x * window->stride_x + tap % window->size_x - step->layer->padding / 2;
        if (!inside(step->in->shape, y, x))
            continue;
        size_t in = at(step->in->shape, image, y, x, p.c);
        double value = step->in->out[in];
        if (value > best) {
            second = best, runner_up = winner;
            best = value, winner = in;
        } else if (value < best && value > second) {
            second = value, runner_up = in;
        }
    }
    bool close = step->backward && best - second < KINK_REACH * fmin(1, 10 * fabs(best));
    return close && crosses_kink(step->reference, best - second) ? runner_up : winner;
}

static void route_value(const Step *step, size_t out, int image, Position p) {
    for (int i = 0; i < step->layer->source_count; i++) {
        ReferenceValues *from = source(step, i);
        int channels = from->shape.c / step->layer->groups;
        if (p.c >= 0 && p.c < channels)
            connect(step, out, from, at(from->shape, image, p.y, p.x, step->layer->group_id * channels + p.c), 1);
        p.c -= channels;
    }
}

static void shortcut_value(const Step *step, size_t out, int image, Position p) {
    for (int i = 0; i < step->layer->source_count; i++) {
        ReferenceValues *from = source(step, i);
        int wider = from->shape.w / step->self->shape.w, narrower = step->self->shape.w / from->shape.w;
        if (p.c >= from->shape.c || (!wider && (p.y % narrower || p.x % narrower)))
            continue;
        int y = wider ? p.y * wider : p.y / narrower, x = wider ? p.x * wider : p.x / narrower;
        if (inside(from->shape, y, x))
            connect(step, out, from, at(from->shape, image, y, x, p.c), 1);
    }
}

static void multiply_value(const Step *step, size_t out, int image, Position p) {
    ReferenceValues *factor = step->in, *other = source(step, 1);
    size_t in = at(factor->shape, image, p.y % factor->shape.h, p.x % factor->shape.w, p.c % factor->shape.c);
    connect(step, out, other, out, factor->out[in]);
    if (step->backward)
        connect(step, out, factor, in, other->out[out]);
}

static void reorg_value(const Step *step, size_t out, int image, Position p) {
    Shape in = step->in->shape, shape = step->self->shape;
    int s = step->layer->operation.window.stride_x, planes = in.c / (s * s);
    int flat = (p.c * shape.h + p.y) * shape.w + p.x;
    int k = flat / (in.h * in.w), y = flat % (in.h * in.w) / in.w, x = flat % in.w, q = k / planes;
    int place = (k % planes) * (in.h * s) * (in.w * s) + (y * s + q / s) * (in.w * s) + x * s + q % s;
    connect(step, out, step->in, at_chw(in, image, place), 1);
}

static void crop_value(const Step *step, size_t out, int image, Position p, uint64_t key) {
    const Operation *operation = &step->layer->operation;
    Shape in = step->in->shape, shape = step->self->shape;
    CropWindow window =
        crop_window(key, in.h - shape.h, in.w - shape.w, operation->flip, step->reference->pass.training);
    int x = window.flip ? in.w - 1 - window.left - p.x : window.left + p.x;
    connect(step, out, step->in, at(in, image, window.top + p.y, x, p.c), operation->adjust ? 2 : 1);
    if (operation->adjust && !step->backward)
        step->self->linear[out] -= 1;
}

static void move_value(const Step *step, int image, Position p) {
    const Operation *operation = &step->layer->operation;
    const ReferencePass *pass = &step->reference->pass;
    Shape in = step->in->shape;
    size_t out = at(step->self->shape, image, p.y, p.x, p.c);
    uint64_t key = layer_key(pass->seed, step->layer->index, pass->first_sample + image);
    int stride = operation->window.stride_x;
    switch (operation->op) {
    case OP_MAXPOOL: connect(step, out, step->in, pool_winner(step, image, p), 1); break;
    case OP_AVGPOOL:
        for (int pixel = 0; pixel < in.h * in.w; pixel++)
            connect(step, out, step->in, at(in, image, 0, pixel, p.c), 1.0 / (in.h * in.w));
        break;
    case OP_DROPOUT:
        if (!pass->training || dropout_keeps(key, (uint32_t)at(in, 0, p.y, p.x, p.c), operation->probability))
            connect(step, out, step->in, out, pass->training ? 1 / (1.0 - operation->probability) : 1);
        break;
    case OP_UPSAMPLE:
        connect(step, out, step->in, at(in, image, p.y / stride, p.x / stride, p.c), operation->scale);
        break;
    case OP_COPY: route_value(step, out, image, p); break;
    case OP_SHORTCUT: shortcut_value(step, out, image, p); break;
    case OP_MULTIPLY: multiply_value(step, out, image, p); break;
    case OP_REORG: reorg_value(step, out, image, p); break;
    case OP_CROP: crop_value(step, out, image, p, key); break;
    default: connect(step, out, step->in, out, 1);
    }
}

static void gather(const Step *step) {
    Shape shape = step->self->shape;
    for (int image = 0; image < step->images; image++)
        for (int y = 0; y < shape.h; y++)
            for (int x = 0; x < shape.w; x++) {
                if (step->layer->filters)
                    convolve_pixel(step, image, y, x);
                for (int c = 0; c < shape.c && !step->layer->filters; c++)
                    move_value(step, image, (Position){y, x, c});
            }
}

static void class_outputs(const Step *step, int image) {
    const ClassLoss *loss = &step->layer->operation.loss;
    int outputs = step->self->shape.c, size = outputs / loss->groups;
    double *out = step->self->out + (size_t)image * outputs;
    for (int i = 0; i < outputs; i++)
        out[i] = step->in->out[at_chw(step->in->shape, image, i)];
    for (int first = 0; first < outputs && step->layer->operation.op == OP_SOFTMAX; first += size) {
        double total = 0;
        for (int i = first; i < first + size; i++)
            total += out[i] = exp(out[i] / loss->temperature);
        for (int i = first; i < first + size; i++)
            out[i] /= total;
    }
}

static void class_deltas(const Step *step, int image) {
    const ReferencePass *pass = &step->reference->pass;
    const ClassLoss *loss = &step->layer->operation.loss;
    int outputs = step->self->shape.c;
    for (int i = 0; i < outputs; i++) {
        double target = 0, out = step->self->out[(size_t)image * outputs + i];
        for (int j = 0; j < pass->truth_counts[image]; j++) {
            const Truth *truth = &pass->truths[image * pass->max_truths + j];
            target +=
                truth->weight * (truth->label == i ? 1.0 - loss->smoothing : loss->smoothing / fmax(1, outputs - 1));
        }
        step->in->delta[at_chw(step->in->shape, image, i)] += loss->scale * (target - out);
        step->reference->loss += step->layer->operation.op == OP_SOFTMAX ? -target * log(out) : pow(target - out, 2);
    }
}

static void detector_deltas(const Step *step) {
    const ReferencePass *pass = &step->reference->pass;
    Shape shape = step->in->shape;
    ReferenceHead head = {step->layer->head, step->images,       shape.h,          shape.w,
                          pass->input.h,     pass->input.w,      step->in->out,    step->self->delta,
                          pass->truths,      pass->truth_counts, pass->max_truths, pass->first_sample};
    step->reference->loss += reference_head_delta(&head) / step->reference->network->head_count;
    for (size_t i = 0; i < step->images * volume(shape); i++)
        step->in->delta[i] += step->self->delta[i];
}

static void run_layer(Reference *reference, int index, bool backward) {
    const Layer *layer = &reference->network->layers[index];
    ReferenceValues *values = reference->values;
    Step step = {reference, layer, &values[index], &values[layer->sources[0]], reference->pass.images, backward};
    if (layer->operation.op == OP_DETECT) {
        if (backward)
            detector_deltas(&step);
    } else if (OP_TRAITS[layer->operation.op].head) {
        for (int image = 0; image < step.images && !layer_is_inert(layer); image++)
            (backward ? class_deltas : class_outputs)(&step, image);
    } else if (!backward || index >= reference->pass.frozen_layers) {
        (backward ? activation : gather)(&step);
        if (OP_TRAITS[layer->operation.op].epilogue)
            bias_or_batch_norm(&step);
        (backward ? gather : activation)(&step);
    }
}

static bool make_values(Reference *reference) {
    const Network *network = reference->network;
    Shape *shapes = allocate((size_t)network->layer_count + 1, sizeof *shapes);
    bool ok = shapes && network_shapes(network, shapes[0] = reference->pass.input, shapes + 1);
    size_t total = 0;
    for (int i = 0; ok && i <= network->layer_count; i++)
        total += 4 * volume(shapes[i]) * reference->pass.images + shapes[i].c;
    free(reference->memory);
    double *next = reference->memory = ok ? allocate(total, sizeof *next) : NULL;
    for (int i = 0; next && i <= network->layer_count; i++) {
        size_t count = reference->pass.images * volume(shapes[i]);
        reference->values[NETWORK_INPUT + i] =
            (ReferenceValues){shapes[i], next, next + count, next + 2 * count, next + 3 * count, next + 4 * count};
        next += 4 * count + shapes[i].c;
    }
    free(shapes);
    return reference->memory != NULL;
}

bool reference_pass(Reference *reference, const ReferencePass *pass) {
    reference->pass = *pass;
    if (!make_values(reference))
        return false;
    memcpy(reference->values[NETWORK_INPUT].out, pass->pixels, pass->images * volume(pass->input) * sizeof(double));
    for (int i = 0; i < reference->network->layer_count; i++)
        run_layer(reference, i, false);
    for (int i = reference->network->layer_count - 1; i >= 0 && pass->training; i--)
        run_layer(reference, i, true);
    return true;
}

void reference_begin_update(Reference *reference) {
    reference->loss = 0;
    reference->kink_count = 0;
    memset(reference->deltas, 0, reference->network->parameter_count * sizeof(double));
    memset(reference->delta_energy, 0, (size_t)reference->network->layer_count * sizeof(double));
}

Reference *reference_new(const Network *network) {
    Reference *reference = allocate(1, sizeof *reference);
    ReferenceValues *values = allocate((size_t)network->layer_count + 1, sizeof *values);
    double *block = allocate(2 * network->parameter_count + network->layer_count, sizeof *block);
    if (!reference || !values || !block) {
        free(reference);
        free(values);
        free(block);
        return NULL;
    }
    reference->network = network;
    reference->values = values + 1;
    reference->parameters = block;
    reference->deltas = block + network->parameter_count;
    reference->delta_energy = block + 2 * network->parameter_count;
    return reference;
}

void reference_free(Reference *reference) {
    if (!reference)
        return;
    free(reference->memory);
    free(reference->values - 1);
    free(reference->parameters);
    free(reference);
}

void reference_update(const Layer *layer, const Update *update, int step, double *const state[STATE_COUNT]) {
    double rate = (double)update->rate * layer->rate_scale;
    for (size_t i = layer->parameters_start; i < layer->parameters_end; i++) {
        double *value = &state[STATE_PARAMETERS][i], *velocity = &state[STATE_VELOCITY][i];
        double *moment = &state[STATE_SECOND_MOMENT][i], *average = &state[STATE_AVERAGE][i],
               delta = state[STATE_DELTAS][i];
        if (layer->operation.batch_norm && i >= layer->parameters.means) {
            *value = 0.9 * *value + 0.1 * delta * update->per_pass;
        } else if (update->optimiser == OPTIMISER_ADAM) {
            delta -= update->decay * *value / update->per_image;
            *velocity += (1.0 - update->beta1) * (delta - *velocity);
            *moment += (1.0 - update->beta2) * (delta * delta - *moment);
            *value += rate * *velocity / (1 - pow(update->beta1, step)) /
                      (sqrt(*moment / (1 - pow(update->beta2, step))) + update->epsilon);
        } else {
            bool decays = i < layer->parameters.weights + layer->weight_count;
            *velocity =
                update->momentum * *velocity + delta * update->per_image - (decays ? update->decay * *value : 0);
            *value += rate * *velocity;
        }
        if (update->average)
            *average += (1.0 - update->average_keep) * (*value - *average);
    }
}
