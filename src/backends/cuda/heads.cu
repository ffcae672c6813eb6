// Softmax, cost, yolo and region. Deltas enter the arena here, so this is where the loss scale is applied.
#include "backends/cuda/kernel.cuh"
#include "backends/math/detection_loss.h"

enum { TEAM = 64 }; // threads in a block

// Every thread calls it, and gets the sum or the maximum.
INLINE float combine(float mine, bool maximum = false) {
    __shared__ float values[TEAM];
    values[threadIdx.x] = mine;
    __syncthreads();
    float result = values[0];
    for (int i = 1; i < TEAM; i++)
        result = maximum ? fmaxf(result, values[i]) : result + values[i];
    __syncthreads();
    return result;
}

// Heads see their input flattened in CHW order.
INLINE Spot flattened_spot(const View &in, int image, int index) {
    int area = in.h * in.w;
    return spot_at(in, image * area + index % area, index / area);
}

INLINE float load_flattened(const View &in, int image, int index) {
    Spot spot = flattened_spot(in, image, index);
    return load_one(in, spot.pixel, spot.channel);
}

// A block serves one group of one image. Its thread starts at output `first`.
struct Group {
    int image, first, end;
    float largest, total; // a softmax's
};

INLINE Group find_group(const View &in, bool softmax, const ClassLoss &settings) {
    int groups = softmax ? settings.groups : 1, size = in.h * in.w * in.c / groups, start = blockIdx.x % groups * size;
    Group group = {(int)blockIdx.x / groups, start + (int)threadIdx.x, start + size, -INFINITY, 0};
    if (softmax) {
        for (int i = group.first; i < group.end; i += TEAM)
            group.largest = fmaxf(group.largest, load_flattened(in, group.image, i));
        group.largest = combine(group.largest, true);
        for (int i = group.first; i < group.end; i += TEAM)
            group.total += expf((load_flattened(in, group.image, i) - group.largest) / settings.temperature);
        group.total = combine(group.total);
    }
    return group;
}

static __global__ void classify(View in, View out, bool softmax, ClassLoss settings) {
    Group group = find_group(in, softmax, settings);
    for (int i = group.first; i < group.end; i += TEAM) {
        float value = load_flattened(in, group.image, i);
        store_one(out, group.image, i,
                  softmax ? expf((value - group.largest) / settings.temperature) / group.total : value);
    }
}

// The loss comes from the input, so that it stays finite when a probability rounds to 0.
static __global__ void score_classes(View in, View out, View delta, bool add, bool softmax, ClassLoss settings,
                                     int max_truths, float share, Control *control) {
    Group group = find_group(in, softmax, settings);
    int image = group.image, count = control->inputs.truth_counts[image];
    const Truth *truths = control->inputs.truths + (size_t)image * max_truths;
    float loss = 0, scale = settings.scale * control->loss_scale;
    for (int i = group.first; i < group.end; i += TEAM) {
        float target = class_target(truths, count, i, out.c, settings.smoothing);
        float error = target - load_one(out, image, i);
        loss +=
            softmax
                ? target * (logf(group.total) + (group.largest - load_flattened(in, image, i)) / settings.temperature)
                : error * error;
        Spot spot = flattened_spot(delta, image, i);
        store_one(delta, spot.pixel, spot.channel, scale * error, add);
    }
    loss = combine(loss);
    if (threadIdx.x == 0)
        atomicAdd(&control->loss, (double)loss * share);
}

static dim3 group_blocks(const Node *node) {
    return dim3(node->out.value.n * (node->operation.op == OP_SOFTMAX ? node->operation.loss.groups : 1));
}

static bool forward_classes(const Call *call) {
    return LAUNCH(call->device, classify, group_blocks(call->node), TEAM, call->views.in[0], call->views.out,
                  call->node->operation.op == OP_SOFTMAX, call->node->operation.loss);
}

static bool backward_classes(const Call *call) {
    return LAUNCH(call->device, score_classes, group_blocks(call->node), TEAM, call->views.in[0], call->views.out,
                  call->views.in_delta[0], call->node->in[0].add, call->node->operation.op == OP_SOFTMAX,
                  call->node->operation.loss, call->plan->max_truths, 1.0f / call->plan->head_count,
                  call->device->control);
}

INLINE LossSums combine_sums(LossSums mine) {
    float squares = combine(mine.squares), overlap_loss = combine(mine.overlap_loss);
    return LossSums{squares, overlap_loss, combine(mine.positives)};
}

// A thread for each anchor of each cell of each image. `image` arrives as the first one.
static __global__ void score_boxes(HeadImage image, int images, int max_truths, LossSums *partials,
                                   const Control *control) {
    unsigned index = blockIdx.x * TEAM + threadIdx.x, slots = image.input.head->mask_count;
    unsigned cells = image.input.height * image.input.width, which = index / slots / cells;
    LossSums sums = {0, 0, 0};
    if (which < (unsigned)images) {
        image.input.values += (size_t)which * cells * image.input.stride;
        image.delta += (size_t)which * cells * image.delta_stride;
        image.truths = control->inputs.truths + (size_t)which * max_truths;
        image.truth_count = control->inputs.truth_counts[which];
        image.sample = control->inputs.pass.first_sample + which;
        sums = detection_delta(&image, index / slots % cells, index % slots);
    }
    sums = combine_sums(sums);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sums;
}

static __global__ void total_box_loss(const Head *head, const LossSums *partials, int count, float share,
                                      Control *control) {
    LossSums sums = {0, 0, 0};
    for (int i = threadIdx.x; i < count; i += TEAM)
        sums = add_loss_sums(sums, partials[i]);
    sums = combine_sums(sums);
    if (threadIdx.x == 0)
        control->loss += (double)detection_loss(head, sums) * share;
}

static __global__ void scale_deltas(View from, View to, bool add, const Control *control) {
    Spot spot;
    if (find_spot(to, &spot))
        store(to, spot.pixel, spot.channel, load(from, spot.pixel, spot.channel) * control->loss_scale, add);
}

// The shared arithmetic works in fp32, so scratch holds the input as that, then its delta, then each block's sums.
static Tensor staged_input(const Node *node) {
    Tensor staged = dense_floats(&node->in[0].value);
    staged.stride = node->in[0].value.stride;
    return staged;
}

static int box_blocks(const Node *node) {
    const Tensor *in = &node->in[0].value;
    return divide_up(in->n * in->h * in->w * node->operation.head->mask_count, TEAM);
}

static size_t detect_scratch_bytes(const Node *node) {
    Tensor staged = staged_input(node);
    return node->has_backward ? 2 * tensor_bytes(&staged) + (size_t)box_blocks(node) * sizeof(LossSums) : 0;
}

static bool backward_detect(const Call *call) {
    Tensor staged = staged_input(call->node);
    View in = view_in(&call->device->scratch, &staged), delta = in;
    delta.data += tensor_bytes(&staged);
    LossSums *partials = (LossSums *)(delta.data + tensor_bytes(&staged));
    const Head *head = (const Head *)call->table;
    HeadImage image = {};
    image.input = HeadInput{head, (const float *)in.data, in.h, in.w, in.stride, call->plan->height, call->plan->width};
    image.delta = (float *)delta.data;
    image.delta_stride = delta.stride;
    return copy_view(call->device, call->views.in[0], in, 0, false) &&
           LAUNCH(call->device, score_boxes, dim3(box_blocks(call->node)), TEAM, image, in.n, call->plan->max_truths,
                  partials, call->device->control) &&
           LAUNCH(call->device, total_box_loss, dim3(1), TEAM, head, partials, box_blocks(call->node),
                  1.0f / call->plan->head_count, call->device->control) &&
           LAUNCH(call->device, scale_deltas, blocks_for(delta), BLOCK, delta, call->views.in_delta[0],
                  call->node->in[0].add, call->device->control);
}

const OpKernels head_kernels[] = {{OP_SOFTMAX, forward_classes, backward_classes, NULL},
                                  {OP_COST, forward_classes, backward_classes, NULL},
                                  {OP_DETECT, no_work, backward_detect, detect_scratch_bytes},
                                  {}};
