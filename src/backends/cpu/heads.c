// The losses: softmax, cost, yolo and region.
#include "backends/cpu/kernels.h"
#include "backends/math/detection_loss.h"

typedef struct {
    const Call *call;
    Blocks blocks;
    void *sums; // one for each image, or for each task of a detector
} HeadJob;

// Heads count their outputs in darknet's CHW order.
static float *flat_element(const Map *map, int image, int index) {
    int area = map->h * map->w;
    return area == 1 ? pixel(map, image) + index : pixel(map, image * area + index % area) + index / area;
}

static float largest_of(const Map *map, int image, Range outputs) {
    float largest = -INFINITY;
    for (int i = outputs.first; i < outputs.end; i++)
        largest = greater(largest, *flat_element(map, image, i));
    return largest;
}

static Blocks softmax_groups(const Call *call) {
    int groups = call->node->operation.loss.groups;
    return (Blocks){call->out.c, call->out.c / groups, groups};
}

// Returns the logarithm of the sum that it divides by, so that a loss stays finite when a probability rounds to 0.
static float softmax(const Call *call, int image, Range outputs) {
    float *out = pixel(&call->out, image), temperature = call->node->operation.loss.temperature;
    float largest = largest_of(&call->in[0], image, outputs), sum = 0;
    for (int i = outputs.first; i < outputs.end; i++) {
        out[i] = expf((*flat_element(&call->in[0], image, i) - largest) / temperature);
        sum += out[i];
    }
    for (int i = outputs.first; i < outputs.end; i++)
        out[i] /= sum;
    return largest / temperature + logf(sum);
}

static void forward_images(void *context, int task, int worker) {
    (void)worker;
    const HeadJob *job = context;
    const Call *call = job->call;
    Range images = block_at(job->blocks, task);
    Blocks groups = softmax_groups(call);
    for (int image = images.first; image < images.end; image++) {
        for (int i = 0; call->node->operation.op == OP_COST && i < call->out.c; i++)
            pixel(&call->out, image)[i] = *flat_element(&call->in[0], image, i);
        for (int group = 0; call->node->operation.op == OP_SOFTMAX && group < groups.count; group++)
            softmax(call, image, block_at(groups, group));
    }
}

static Blocks image_blocks(const Call *call) {
    return blocks_for_tasks(call->out.n, TASK_TARGET, 1024 / call->out.c, 1);
}

static void classes_forward(const Call *call) {
    HeadJob job = {call, image_blocks(call), NULL};
    launch(call->workspace, "classes", job.blocks.count, forward_images, &job);
}

static double group_backward(const Call *call, int image, Range outputs) {
    const ClassLoss *settings = &call->node->operation.loss;
    const Truth *truths = call->batch->truths + (size_t)image * call->plan->max_truths;
    bool squared = call->node->operation.op == OP_COST;
    float log_sum = squared ? 0 : softmax(call, image, outputs);
    double loss = 0;
    for (int i = outputs.first; i < outputs.end; i++) {
        float target = class_target(truths, call->batch->truth_counts[image], i, call->out.c, settings->smoothing);
        float error = target - pixel(&call->out, image)[i], *delta = flat_element(&call->in_delta[0], image, i);
        *delta = settings->scale * error + (call->node->in[0].add ? *delta : 0);
        loss += squared ? error * error
                        : target * (log_sum - *flat_element(&call->in[0], image, i) / settings->temperature);
    }
    return loss;
}

static void backward_images(void *context, int task, int worker) {
    (void)worker;
    const HeadJob *job = context;
    Range images = block_at(job->blocks, task);
    Blocks groups = softmax_groups(job->call);
    double loss = 0;
    for (int image = images.first; image < images.end; image++)
        for (int group = 0; group < groups.count; group++)
            loss += group_backward(job->call, image, block_at(groups, group));
    ((double *)job->sums)[task] = loss;
}

static void classes_backward(const Call *call) {
    HeadJob job = {call, image_blocks(call), NULL};
    job.sums = take_shared(call->workspace, 2 * (size_t)job.blocks.count);
    launch(call->workspace, "class loss", job.blocks.count, backward_images, &job);
    for (int i = 0; job.sums && i < job.blocks.count; i++)
        *call->loss += ((const double *)job.sums)[i];
}

typedef struct {
    HeadJob head;
    Scratch earlier; // one cell's delta, where another layer has written it already
} DetectJob;

static void detect_rows(void *context, int task, int worker) {
    const DetectJob *job = context;
    const Call *call = job->head.call;
    const Map *in = &call->in[0], *delta = &call->in_delta[0];
    const Head *head = call->node->operation.head;
    float *earlier = call->node->in[0].add ? scratch_of(job->earlier, worker) : NULL;
    Range rows = block_at(job->head.blocks, task);
    LossSums sums = {0};
    for (int row = rows.first; row < rows.end; row++) {
        int index = row / in->h;
        HeadImage image = {
            .input = {head, pixel_at(in, index, 0, 0), in->h, in->w, (int)in->stride, call->plan->height,
                      call->plan->width},
            .delta = pixel_at(delta, index, 0, 0),
            .delta_stride = (int)delta->stride,
            .truths = call->batch->truths + (size_t)index * call->plan->max_truths,
            .truth_count = call->batch->truth_counts[index],
            .sample = call->pass->first_sample + (uint64_t)index,
        };
        for (int x = 0; x < in->w; x++) {
            float *cell_delta = pixel(delta, row * in->w + x);
            for (int i = 0; earlier && i < in->c; i++)
                earlier[i] = cell_delta[i];
            for (int slot = 0; slot < head->mask_count; slot++)
                sums = add_loss_sums(sums, detection_delta(&image, row % in->h * in->w + x, slot));
            for (int i = 0; earlier && i < in->c; i++)
                cell_delta[i] += earlier[i];
        }
    }
    ((LossSums *)job->head.sums)[task] = sums;
}

static void anchors_backward(const Call *call) {
    enum { LEAST_TASK_FLOATS = 2048 }; // The work is scalar, so its tasks are shorter than those of row_blocks().
    const Map *in = &call->in[0];
    Blocks rows = blocks_for_tasks(in->n * in->h, TASK_TARGET, LEAST_TASK_FLOATS / (in->w * in->c), 1);
    DetectJob job = {{call, rows, take_shared(call->workspace, (size_t)rows.count * sizeof(LossSums) / sizeof(float))},
                     take_scratch(call->workspace, (size_t)call->in[0].c)};
    launch(call->workspace, "detection loss", rows.count, detect_rows, &job);
    if (!job.head.sums)
        return;
    LossSums sums = {0};
    for (int i = 0; i < rows.count; i++)
        sums = add_loss_sums(sums, ((const LossSums *)job.head.sums)[i]);
    *call->loss += (double)detection_loss(call->node->operation.head, sums) / call->plan->head_count;
}

static void detect_backward(const Call *call) {
    static NodeKernel *const losses[HEAD_KINDS] = {
        [HEAD_YOLO] = anchors_backward, [HEAD_REGION] = anchors_backward, [HEAD_YOLOX] = yolox_backward};
    losses[call->node->operation.head->kind](call);
}

const OpKernels head_kernels[] = {{OP_SOFTMAX, classes_forward, classes_backward},
                                  {OP_COST, classes_forward, classes_backward},
                                  {OP_DETECT, no_work, detect_backward},
                                  {0}};
