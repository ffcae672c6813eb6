#include "support/op_check.h"

#include "backends/math/random.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { STEPS = 2, MAX_PASSES = 4, KINKS_TRIED = 16 };

// The update is fp32 on every device, and is checked from the device's own deltas.
static const double UPDATE_TOLERANCE = 1e-5;

const char *const ARRAY_NAMES[PARAMETER_KINDS] = {"weights", "biases", "scales", "means", "variances"};

// By kind, so that the values do not depend on the order of the layer's file.
static const ParameterArray *array_of_kind(const Layer *layer, ParameterKind kind) {
    for (int i = 0; i < layer->array_count; i++)
        if (layer->arrays[i].kind == kind)
            return &layer->arrays[i];
    return NULL;
}

void random_parameters(const Network *network, uint64_t seed, float *parameters) {
    Random random = random_stream(seed, RANDOM_WEIGHTS, 0);
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        float reach = sqrtf(3.0f * (float)layer->out.c / (float)MAX(layer->weight_count, 1));
        const float ranges[][2] = {{-reach, reach}, {-0.5f, 0.5f}, {0.5f, 1.5f}, {-0.3f, 0.3f}, {0.5f, 1.5f}};
        for (ParameterKind kind = 0; kind < PARAMETER_KINDS; kind++) {
            const ParameterArray *array = array_of_kind(layer, kind);
            for (size_t j = 0; array && j < array_floats(array); j++) {
                float value = random_uniform(&random, ranges[kind][0], ranges[kind][1]);
                parameters[array->offset + j] = kind == PARAMETER_SCALES && j % 3 == 1 ? -value : value;
            }
        }
    }
}

static int random_truths(const Network *network, Random *random, Truth *truths) {
    int count = (int)random_below(random, network->detector ? MAX_TEST_TRUTHS + 1 : 2) + !network->detector;
    for (int i = 0; i < count; i++) {
        truths[i].label = (int)random_below(random, (uint64_t)network->classes);
        truths[i].weight = count == 1 ? 1 : i == 0 ? 0.75f : 0.25f;
        truths[i].box.x = random_uniform(random, 0.05f, 0.95f);
        truths[i].box.y = random_uniform(random, 0.05f, 0.95f);
        truths[i].box.w = random_uniform(random, 0.1f, 0.7f);
        truths[i].box.h = random_uniform(random, 0.1f, 0.7f);
    }
    return count;
}

static size_t pixel_count(const ReferencePass *pass) {
    return (size_t)pass->images * pass->input.h * pass->input.w * pass->input.c;
}

bool random_batch(const Network *network, TestBatch *batch) {
    ReferencePass *pass = &batch->pass;
    size_t pixels = pixel_count(pass), truths = (size_t)pass->images * MAX_TEST_TRUTHS;
    free(batch->pixels);
    pass->pixels = batch->pixels = allocate(1, pixels * sizeof(double) + truths * (sizeof(Truth) + sizeof(int)));
    if (!batch->pixels)
        return false;
    pass->truths = batch->truths = (Truth *)(batch->pixels + pixels);
    pass->truth_counts = batch->truth_counts = (int *)(batch->truths + truths);
    pass->max_truths = MAX_TEST_TRUTHS;
    Random random = random_stream(pass->seed, RANDOM_SYNTHETIC, pass->first_sample);
    for (size_t i = 0; i < pixels; i++)
        batch->pixels[i] = (double)random_below(&random, 256) / 255;
    for (int i = 0; i < pass->images; i++)
        batch->truth_counts[i] = random_truths(network, &random, batch->truths + i * MAX_TEST_TRUTHS);
    return true;
}

bool run_test_batch(Runner *runner, const TestBatch *batch, bool accumulate) {
    const ReferencePass *pass = &batch->pass;
    Batch lent;
    if (!runner_borrow_batch(runner, &lent))
        return false;
    for (size_t i = 0; i < pixel_count(pass); i++) {
        if (pass->training)
            lent.bytes[i] = (uint8_t)lround(pass->pixels[i] * 255);
        else
            lent.floats[i] = (float)pass->pixels[i];
    }
    if (pass->training) {
        memcpy(lent.truths, pass->truths, (size_t)pass->images * MAX_TEST_TRUTHS * sizeof(Truth));
        memcpy(lent.truth_counts, pass->truth_counts, (size_t)pass->images * sizeof(int));
    }
    return runner_pass(runner,
                       (Pass){.seed = pass->seed, .first_sample = pass->first_sample, .accumulate = accumulate});
}

typedef struct {
    const OpCase *op_case;
    const OpTarget *target;
    OpResult *result;
    Network *network;
    Reference *reference;
    Engine engine;
    Runner training, grown, inference;
    TestBatch batches[MAX_PASSES];
    int step, frozen_layers;
    float *held[STATE_COUNT]; // as last read from the device
    double *expected[STATE_COUNT];
} Check;

static void add_to_fingerprint(Check *check, const void *values, size_t bytes) {
    for (size_t i = 0; i < bytes; i += sizeof(uint32_t)) {
        uint32_t bits;
        memcpy(&bits, (const char *)values + i, sizeof bits);
        check->result->fingerprint = random_at(check->result->fingerprint, bits);
    }
}

typedef struct {
    double error, norm_error;
    size_t place; // of the worst value
    double actual, expected;
} Difference;

// `least_size` keeps rounding from counting against an array whose values cancel to nothing.
static Difference difference(const float *actual, const double *expected, size_t count, double least_size,
                             bool by_norm) {
    Difference result = {0};
    double largest = 0, worst = 0, squares = 0, squared_gaps = 0;
    for (size_t i = 0; i < count; i++) {
        double gap = isfinite(actual[i] - expected[i]) ? fabs(actual[i] - expected[i]) : INFINITY;
        largest = fmax(largest, fabs(expected[i]));
        squares += expected[i] * expected[i];
        squared_gaps += gap * gap;
        if (gap > worst) {
            worst = gap;
            result = (Difference){.place = i, .actual = actual[i], .expected = expected[i]};
        }
    }
    if (worst > 0) {
        result.norm_error = sqrt(squared_gaps / fmax(squares, least_size * least_size * (double)count));
        result.error = by_norm ? result.norm_error : worst / fmax(largest, least_size);
    }
    return result;
}

static bool within(Difference gap, double tolerance, const char *stage, const char *what, int layer) {
    return gap.error <= tolerance || fail("%s, %s of layer %d: value %zu is %.8g, not %.8g (error %.2g)", stage, what,
                                          layer, gap.place, gap.actual, gap.expected, gap.error);
}

static bool output_within(Check *check, Difference gap, const char *stage, const char *what, int layer) {
    check->result->output_error = fmax(check->result->output_error, gap.error);
    return within(gap, check->target->tolerance.outputs, stage, what, layer);
}

static bool read_state(Check *check, State state) {
    const Engine *engine = &check->engine;
    return !engine->held[state] ||
           engine->backend->read_state(engine->device, state, 0, check->network->parameter_count, check->held[state]);
}

static bool check_heads(Check *check, const Runner *runner, const char *stage) {
    bool ok = true;
    for (const Node *node = runner->plan.nodes; ok && node < runner->plan.nodes + runner->plan.node_count; node++) {
        if (!OP_TRAITS[node->operation.op].head)
            continue;
        const Tensor *tensor = head_tensor(node);
        size_t count = (size_t)tensor->n * tensor->h * tensor->w * tensor->c;
        float *values = allocate(count, sizeof *values);
        ok = values && check->engine.backend->read_tensor(check->engine.device, tensor, values);
        if (ok)
            add_to_fingerprint(check, values, count * sizeof *values);
        if (ok && !check->target->bits_only) {
            const double *expected = check->reference->values[node->layer - (node->operation.op == OP_DETECT)].out;
            Difference gap = difference(values, expected, count, 0, check->target->tolerance.by_norm);
            ok = output_within(check, gap, stage, "the output", node->layer);
        }
        free(values);
    }
    return ok;
}

static bool run_reference(Check *check) {
    reference_begin_update(check->reference);
    for (int i = 0; i < check->op_case->passes; i++)
        if (!reference_pass(check->reference, &check->batches[i].pass))
            return false;
    return true;
}

// The error names the last layer that disagrees, where the fault is likeliest. `misfit` sums all the errors.
static bool deltas_agree(Check *check, double *misfit, double *worst) {
    bool ok = true;
    *misfit = *worst = 0;
    for (int index = check->frozen_layers; index < check->network->layer_count; index++) {
        const Layer *layer = &check->network->layers[index];
        double typical_sum = sqrt(check->reference->delta_energy[index] / layer->out.c);
        for (const ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
            bool statistic = array->kind >= PARAMETER_MEANS;
            Difference gap =
                difference(check->held[STATE_DELTAS] + array->offset, check->reference->deltas + array->offset,
                           array_floats(array), statistic ? 0.1 : typical_sum, check->target->tolerance.by_norm);
            if (statistic) {
                if (!output_within(check, gap, "training", ARRAY_NAMES[array->kind], index))
                    return false;
                continue;
            }
            ok &= within(gap, check->target->tolerance.deltas, "deltas", ARRAY_NAMES[array->kind], index);
            *misfit += gap.norm_error * gap.norm_error;
            *worst = fmax(*worst, gap.error);
        }
    }
    return ok;
}

static int by_distance(const void *left, const void *right) {
    const Kink *a = left, *b = right;
    return (a->distance > b->distance) - (a->distance < b->distance);
}

// Either side of a kink is right. So before it calls the deltas wrong, the reference tries the other side of the
// nearest.
static bool check_deltas(Check *check) {
    Reference *reference = check->reference;
    double misfit, new_misfit, worst;
    bool ok = deltas_agree(check, &misfit, &worst);
    Kink nearest[KINKS_TRIED];
    int count = check->target->tolerance.by_norm ? 0 : MIN(reference->kink_count, KINKS_TRIED);
    qsort(reference->kinks, (size_t)reference->kink_count, sizeof(Kink), by_distance);
    memcpy(nearest, reference->kinks, sizeof nearest);
    for (int i = 0; !ok && i < count; i++) {
        reference->crossed[nearest[i].number] = true;
        if (!run_reference(check))
            return false;
        ok = deltas_agree(check, &new_misfit, &worst);
        reference->crossed[nearest[i].number] = ok || new_misfit < misfit;
        misfit = fmin(misfit, new_misfit);
    }
    ok = ok || (run_reference(check) && deltas_agree(check, &misfit, &worst));
    memset(reference->crossed, 0, sizeof reference->crossed);
    check->result->delta_error = fmax(check->result->delta_error, worst);
    return ok;
}

// The rate moves no weight by more than a few hundredths, whatever the size of the loss.
static Update choose_update(Check *check) {
    const OpCase *op_case = check->op_case;
    float largest = 1, images = (float)(op_case->batch * op_case->passes);
    for (int index = check->frozen_layers; index < check->network->layer_count; index++) {
        const ParameterArray *arrays = check->network->layers[index].arrays;
        for (int i = 0; i < check->network->layers[index].array_count; i++) {
            const float *deltas = check->held[STATE_DELTAS] + arrays[i].offset;
            add_to_fingerprint(check, deltas, array_floats(&arrays[i]) * sizeof *deltas);
            for (size_t j = 0; j < array_floats(&arrays[i]); j++)
                largest = fmaxf(largest, fabsf(deltas[j]) / images);
        }
    }
    return (Update){.rate = op_case->optimiser == OPTIMISER_ADAM ? 0.01f : 0.03f / largest,
                    .momentum = 0.8f,
                    .decay = 0.05f,
                    .per_image = 1 / images,
                    .per_pass = 1 / (float)op_case->passes,
                    .optimiser = op_case->optimiser,
                    .beta1 = 0.875f,
                    .beta2 = 0.96875f,
                    .epsilon = 1e-3f,
                    .unbias1 = 1 / (1 - powf(0.875f, (float)check->step)),
                    .unbias2 = 1 / (1 - powf(0.96875f, (float)check->step)),
                    .average = op_case->average,
                    .average_keep = 0.75f};
}

static bool check_updated_state(Check *check, State state) {
    static const char *const stages[STATE_COUNT] = {"updated", "", "velocity", "second moment", "average"};
    if (!read_state(check, state))
        return false;
    for (int index = 0; index < check->network->layer_count; index++) {
        const ParameterArray *arrays = check->network->layers[index].arrays;
        for (int i = 0; i < check->network->layers[index].array_count; i++) {
            const float *values = check->held[state] + arrays[i].offset;
            add_to_fingerprint(check, values, array_floats(&arrays[i]) * sizeof *values);
            Difference gap =
                difference(values, check->expected[state] + arrays[i].offset, array_floats(&arrays[i]), 0.01, false);
            if (!within(gap, UPDATE_TOLERANCE, stages[state], ARRAY_NAMES[arrays[i].kind], index))
                return false;
        }
    }
    return true;
}

static void tell_reference_the_parameters(Check *check) {
    for (size_t i = 0; i < check->network->parameter_count; i++)
        check->reference->parameters[i] = check->held[STATE_PARAMETERS][i];
}

static bool check_update(Check *check, Runner *runner) {
    Update update = choose_update(check);
    for (int state = 0; state < STATE_COUNT; state++)
        for (size_t i = 0; i < check->network->parameter_count; i++)
            check->expected[state][i] = check->held[state][i];
    for (int index = check->frozen_layers; index < check->network->layer_count; index++)
        reference_update(&check->network->layers[index], &update, check->step, check->expected);
    StepReport report;
    if (!runner_update(runner, &update) || !engine_collect(&check->engine, &report))
        return false;
    add_to_fingerprint(check, &report.loss, sizeof report.loss);
    Difference gap = difference(&(float){(float)report.loss}, &check->reference->loss, 1, 0, false);
    if (!check->target->bits_only &&
        !output_within(check, gap, "training", "the loss", check->network->layer_count - 1))
        return false;
    for (int state = 0; state < STATE_COUNT; state++)
        if (state != STATE_DELTAS && check->engine.held[state] && !check_updated_state(check, (State)state))
            return false;
    tell_reference_the_parameters(check);
    return true;
}

static bool run_batch(Check *check, Runner *runner, int pass, uint64_t first_sample) {
    const Plan *plan = &runner->plan;
    TestBatch *batch = &check->batches[pass];
    batch->pass = (ReferencePass){.training = plan->training,
                                  .images = plan->batch,
                                  .frozen_layers = check->frozen_layers,
                                  .input = {plan->height, plan->width, plan->channels},
                                  .seed = check->op_case->seed,
                                  .first_sample = first_sample};
    return random_batch(check->network, batch) && run_test_batch(runner, batch, pass > 0);
}

static bool check_step(Check *check) {
    const OpCase *op_case = check->op_case;
    Runner *runner = check->step > 1 && op_case->growth ? &check->grown : &check->training;
    bool bits_only = check->target->bits_only;
    // The second update starts two images before a region's warm-up ends.
    uint64_t first_sample = check->step > 1 ? 12798 : 0;
    for (int i = 0; i < op_case->passes; i++)
        if (!run_batch(check, runner, i, first_sample + (uint64_t)i * (uint64_t)op_case->batch))
            return false;
    return (bits_only || run_reference(check)) && check_heads(check, runner, "training") &&
           read_state(check, STATE_DELTAS) && (bits_only || check_deltas(check)) && check_update(check, runner) &&
           (check->step > 1 || run_batch(check, &check->inference, 0, 2000)) && // Then the weights are prepared.
           run_batch(check, &check->inference, 0, first_sample + 1000) &&
           (bits_only || reference_pass(check->reference, &check->batches[0].pass)) &&
           check_heads(check, &check->inference, "inference");
}

static bool start_runner(Check *check, Runner *runner, bool training, int batch, int growth) {
    Shape input = check->network->input;
    PlanRequest request = {.training = training,
                           .batch = batch,
                           .height = input.h + growth,
                           .width = input.w + growth,
                           .max_truths = MAX_TEST_TRUTHS,
                           .frozen_layers = check->frozen_layers,
                           .in_parts = !training};
    return runner_plan(runner, &check->engine, request) && runner_prepare(runner);
}

static bool start(Check *check) {
    const OpCase *op_case = check->op_case;
    Engine *engine = &check->engine;
    if (!(check->network = network_from_text(op_case->cfg)) || !(check->reference = reference_new(check->network)) ||
        (!engine->device && !engine_open(engine, check->target->device, check->target->precision, 0)) ||
        !engine_use_network(engine, check->network))
        return false;
    check->frozen_layers = network_frozen_layers(check->network, 1);
    size_t count = check->network->parameter_count;
    for (int state = 0; state < STATE_COUNT; state++) {
        bool needed = state == STATE_SECOND_MOMENT ? has_second_moment(op_case->optimiser)
                                                   : state != STATE_AVERAGE || op_case->average;
        if (!(check->held[state] = allocate(count, sizeof(float))) ||
            !(check->expected[state] = allocate(count, sizeof(double))) ||
            (needed && !engine_zero(engine, (State)state)))
            return false;
    }
    random_parameters(check->network, op_case->seed, check->held[STATE_PARAMETERS]);
    tell_reference_the_parameters(check);
    return engine->backend->write_state(engine->device, STATE_PARAMETERS, 0, count, check->held[STATE_PARAMETERS]) &&
           start_runner(check, &check->training, true, op_case->batch, 0) &&
           start_runner(check, &check->inference, false, 1 + (int)(op_case->seed % 2), 0) &&
           (!op_case->growth || start_runner(check, &check->grown, true, op_case->batch, op_case->growth));
}

bool op_case_check(const OpCase *op_case, const OpTarget *target, OpResult *result) {
    *result = (OpResult){0};
    Check check = {.op_case = op_case, .target = target, .result = result};
    if (target->shared) {
        check.engine = *target->shared;
        memset(check.engine.held, 0, sizeof check.engine.held);
    }
    bool ok = op_case->passes <= MAX_PASSES ? start(&check) : fail("too many passes");
    while (ok && check.step < STEPS) {
        check.step++;
        ok = check_step(&check);
    }
    if (!ok)
        error_set("case \"%s\", update %d, %d passes of %d images: %s\n%s", op_case->name, check.step, op_case->passes,
                  op_case->batch, error_message(), op_case->cfg);
    runner_free(&check.training);
    runner_free(&check.grown);
    runner_free(&check.inference);
    if (!ok || !target->shared)
        engine_close(&check.engine);
    if (target->shared)
        *target->shared = check.engine;
    for (int state = 0; state < STATE_COUNT; state++) {
        free(check.held[state]);
        free(check.expected[state]);
    }
    for (int i = 0; i < MAX_PASSES; i++)
        free(check.batches[i].pixels);
    reference_free(check.reference);
    network_free(check.network);
    return ok;
}
