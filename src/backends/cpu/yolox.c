// The loss of [yolox]. Each task has one image.
#include "backends/cpu/kernels.h"
#include "backends/math/simota.h"

typedef struct {
    const Call *call;
    int cells, first_cell; // of the pyramid, and this head's first
    uint64_t *claims;      // for each cell of each image
    LossSums *sums;        // for each image
    float scale;
    Scratch delta; // of one cell
} YoloxJob;

static HeadInput level_of(const Call *call, const Node *node, int image) {
    const Tensor *in = &node->in[0].value;
    const float *values = call->arena + in->offset / sizeof(float) + (size_t)image * in->h * in->w * in->stride;
    return (HeadInput){node->operation.head, values, in->h, in->w, in->stride, call->plan->height, call->plan->width};
}

static void claim_cells(void *context, int image, int worker) {
    (void)worker;
    const YoloxJob *job = context;
    const Call *call = job->call;
    const Truth *truths = call->batch->truths + (size_t)image * call->plan->max_truths;
    uint64_t *lowest = job->claims + (size_t)image * job->cells;
    Pyramid pyramid = {.count = call->node->level_count};
    for (int i = 0; i < pyramid.count; i++)
        pyramid.levels[i] = level_of(call, call->node + call->node->levels[i], image);
    for (int cell = 0; cell < job->cells; cell++)
        lowest[cell] = NO_CLAIM;
    int claimed = 0;
    for (int number = 0; number < call->batch->truth_counts[image]; number++) {
        Claim claims[NEAR_CELLS];
        for (int i = simota_claims(&pyramid, truths, number, claims) - 1; i >= 0; i--) {
            claimed += lowest[claims[i].cell] == NO_CLAIM;
            lowest[claims[i].cell] = MIN(lowest[claims[i].cell], claims[i].rank);
        }
    }
    job->sums[image].positives = (float)claimed;
}

static void store_deltas(void *context, int image, int worker) {
    const YoloxJob *job = context;
    const Call *call = job->call;
    const Truth *truths = call->batch->truths + (size_t)image * call->plan->max_truths;
    const uint64_t *claims = job->claims + (size_t)image * job->cells + job->first_cell;
    HeadInput level = level_of(call, call->node, image);
    float *own = scratch_of(job->delta, worker);
    double loss = 0;
    for (int cell = 0; cell < level.height * level.width; cell++) {
        float *delta = pixel(&call->in_delta[0], image * level.height * level.width + cell);
        loss += yolox_delta(&level, cell, claims[cell], truths, own);
        for (int i = 0; i < call->in[0].c; i++)
            delta[i] = job->scale * own[i] + (call->node->in[0].add ? delta[i] : 0);
    }
    job->sums[image].squares = (float)loss;
}

void yolox_backward(const Call *call) {
    int images = call->in[0].n;
    YoloxJob job = {call, pyramid_cells(call->node, false), pyramid_cells(call->node, true), NULL, NULL, 0, {0}};
    job.claims =
        (uint64_t *)take_shared(call->workspace, (size_t)images * job.cells * sizeof(uint64_t) / sizeof(float));
    job.sums = (LossSums *)take_shared(call->workspace, (size_t)images * sizeof(LossSums) / sizeof(float));
    job.delta = take_scratch(call->workspace, (size_t)call->in[0].c);
    launch(call->workspace, "assignment", images, claim_cells, &job);
    float claimed = 0;
    for (int i = 0; job.sums && i < images; i++)
        claimed += job.sums[i].positives;
    job.scale = yolox_scale(images, claimed);
    launch(call->workspace, "detection loss", images, store_deltas, &job);
    for (int i = 0; job.sums && i < images; i++)
        *call->loss += (double)job.scale * job.sums[i].squares;
}
