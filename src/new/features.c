// A pretrained network knows what an image shows, but has learnt to ignore mirroring and brightness. So its features
// are joined by plain ones, which ignore nothing: the edges and the colours in each cell of a grid.
#include "base/memory.h"
#include "base/team.h"
#include "image/pixels.h"
#include "new/changes.h"
#include "runtime/devices.h"

#include <stdlib.h>

enum { SIDE = PREVIEW_SIDE, CELLS = 6, CELL = SIDE / CELLS, DIRECTIONS = 8, REACH = 2, BATCH = 16 };

typedef struct {
    const Previews *previews;
    Features *features;
    int first;     // row of this batch
    float *inputs; // of the network, or NULL
    Runner runner;
    int node; // whose output gives the features
    float *values;
    bool is_read;
} Job;

static float *row_of(const Job *job, int row, int kind) {
    return job->features->rows + (size_t)row * job->features->starts[FEATURE_KINDS] + job->features->starts[kind];
}

// Factors go up for every second preview, and down for the others.
static Projection projection_for(Change change, int index) {
    bool mirrored = change == CHANGE_MIRROR, turned = change == CHANGE_UPSIDE_DOWN;
    float factor = index % 2 ? COLOUR_FACTOR : 1 / COLOUR_FACTOR;
    return (Projection){{mirrored ? SIDE - 1 : 0, turned ? SIDE - 1 : 0},
                        {mirrored ? -1 : 1, 0},
                        {0, turned ? -1 : 1},
                        .saturation = change == CHANGE_COLOUR ? factor : 1,
                        .exposure = change == CHANGE_BRIGHTNESS ? factor : 1};
}

static void add_plain_features(const Image *image, float *edges, float *colours) {
    for (int y = REACH; y < SIDE - REACH; y++)
        for (int x = REACH + y % 2; x < SIDE - REACH; x += 2) {
            int cell = y / CELL * CELLS + x / CELL;
            float right = 0, down = 0;
            for (int i = 0; i < image->channels; i++) {
                colours[cell * image->channels + i] += pixel_at(image, x, y)[i];
                right += (float)(pixel_at(image, x + REACH, y)[i] - pixel_at(image, x - REACH, y)[i]);
                down += (float)(pixel_at(image, x, y + REACH)[i] - pixel_at(image, x, y - REACH)[i]);
            }
            const float slopes[] = {right, down, (right + down) * (float)M_SQRT1_2, (right - down) * (float)M_SQRT1_2};
            for (int i = 0; i < COUNT_OF(slopes); i++)
                edges[cell * DIRECTIONS + 2 * i + (slopes[i] < 0)] += slopes[i] * slopes[i];
        }
    float total = 1;
    for (int i = 0; i < CELLS * CELLS * DIRECTIONS; i++)
        total += edges[i];
    for (int i = 0; i < CELLS * CELLS * DIRECTIONS; i++)
        edges[i] = sqrtf(edges[i] / total);
}

static void describe(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    int row = job->first + task, index = row % job->previews->count;
    uint8_t pixels[SIDE * SIDE * 3 + IMAGE_SLACK];
    Image plain = preview_at(job->previews, index), changed = {SIDE, SIDE, plain.channels, pixels};
    Projection projection = projection_for((Change)(row / job->previews->count), index);
    ISA_CHOOSE(pixel_kernels)->paint(&plain, &projection, (Area){0, 0, SIDE, SIDE}, &changed);
    add_plain_features(&changed, row_of(job, row, FEATURES_OF_EDGES), row_of(job, row, FEATURES_OF_COLOURS));
    for (size_t i = 0; job->inputs && i < image_bytes(&changed); i++)
        job->inputs[task * image_bytes(&changed) + i] = (float)pixels[i] / 255;
}

// It ends the pass, since the rest is not needed.
static bool read_features(void *context, int node, bool backward) {
    Job *job = context;
    const Engine *engine = job->runner.engine;
    if (backward || node != job->node)
        return true;
    job->is_read = engine->backend->read_tensor(engine->device, &job->runner.plan.nodes[node].out.value, job->values);
    return false;
}

static bool run_network(Job *job, int images) {
    const Engine *engine = job->runner.engine;
    const Tensor *out = &job->runner.plan.nodes[job->node].out.value;
    job->is_read = false;
    if (!engine->backend->begin_pass(engine->device, job->runner.program, &(Pass){.stepwise = true}, &(bool){false}))
        return false;
    run_nodes(engine->backend->nodes, engine->device, job->runner.program, &job->runner.plan, read_features, job);
    for (size_t i = 0; i < images * image_floats(out); i += (size_t)out->c) {
        float *sums = row_of(job, job->first + (int)(i / image_floats(out)), FEATURES_OF_NETWORK);
        for (int channel = 0; channel < out->c; channel++)
            sums[channel] += job->values[i + channel];
    }
    return job->is_read && engine->backend->end_pass(engine->device, job->runner.program);
}

// Other layers may not take the previews' size.
bool has_learnt_features(const Source *source) {
    for (int i = 0; i < source->network->layer_count; i++)
        if (source->network->layers[i].operation.op == OP_CONNECTED ||
            source->network->layers[i].operation.op == OP_CROP)
            return false;
    return source->layers_loaded > 0;
}

// The features are the means of the last of the widest layers that have learnt.
static bool open_network(Job *job, Engine *engine, const Source *source) {
    if (!engine_open(engine, "cpu", PRECISION_FP32, 0) || !engine_use_network(engine, source->network) ||
        !runner_plan(&job->runner, engine, (PlanRequest){.batch = BATCH, .height = SIDE, .width = SIDE}))
        return false;
    const Node *nodes = job->runner.plan.nodes;
    for (int i = 0; i < job->runner.plan.node_count && nodes[i].layer < source->layers_loaded; i++)
        if (nodes[i].operation.batch_norm && nodes[i].out.value.c >= nodes[job->node].out.value.c)
            job->node = i;
    return (job->values = allocate(BATCH * image_floats(&nodes[job->node].out.value), sizeof(float))) &&
           engine_zero(engine, STATE_PARAMETERS) &&
           array_write(engine_array(engine, STATE_PARAMETERS), 0, source->network->parameter_count,
                       source->parameters) &&
           runner_prepare(&job->runner);
}

bool find_features(const Previews *previews, const Source *source, Features *features) {
    Job job = {previews, .features = features};
    Engine engine = {0};
    bool uses_network = has_learnt_features(source), ok = !uses_network || open_network(&job, &engine, source);
    int rows = (CHANGE_COUNT + 1) * previews->count;
    int learnt = ok && uses_network ? job.runner.plan.nodes[job.node].out.value.c : 0,
        edges = CELLS * CELLS * DIRECTIONS;
    *features = (Features){{0, learnt, learnt + edges, learnt + edges + CELLS * CELLS * previews->channels}, NULL};
    ok = ok && (features->rows = allocate((size_t)rows * features->starts[FEATURE_KINDS], sizeof(float)));
    for (; ok && job.first < rows; job.first += BATCH) {
        Batch batch = {0};
        ok = !uses_network || runner_borrow_batch(&job.runner, &batch);
        job.inputs = batch.floats;
        team_run("features", MIN(BATCH, rows - job.first), describe, &job);
        ok = ok && (!uses_network || run_network(&job, MIN(BATCH, rows - job.first)));
    }
    runner_free(&job.runner);
    engine_close(&engine);
    free(job.values);
    return ok;
}
