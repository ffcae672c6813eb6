// Softmax, cost, yolo, region and yolox. Deltas enter the arena here, so this is where the loss scale is applied.
#include "backends/cuda/kernel.cuh"
#include "backends/math/simota.h"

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

// A [yolox] leaves its own factor in the first of the sums.
static __global__ void scale_deltas(View from, View to, bool add, const LossSums *sums, bool has_factor,
                                    const Control *control) {
    float factor = control->loss_scale * (has_factor ? sums->positives : 1);
    Spot spot;
    if (find_spot(to, &spot))
        store(to, spot.pixel, spot.channel, load(from, spot.pixel, spot.channel) * factor, add);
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

// What the kernels of a [yolox] share. The levels are those of the first image.
struct Assignment {
    Pyramid pyramid;
    int images, cells, max_truths;
    unsigned long long *claims; // for each cell of each image
};

INLINE HeadInput of_image(HeadInput level, int image) {
    level.values += (size_t)image * level.height * level.width * level.stride;
    return level;
}

static __global__ void clear_claims(Assignment work) {
    size_t index = (size_t)blockIdx.x * TEAM + threadIdx.x;
    if (index < (size_t)work.images * work.cells)
        work.claims[index] = NO_CLAIM;
}

// A thread for each row of truths. The lowest claim is the same in any order.
static __global__ void claim_cells(Assignment work, const Control *control) {
    int image = blockIdx.y, number = blockIdx.x * TEAM + threadIdx.x;
    if (number >= control->inputs.truth_counts[image])
        return;
    Claim claims[NEAR_CELLS];
    for (int i = 0; i < work.pyramid.count; i++)
        work.pyramid.levels[i] = of_image(work.pyramid.levels[i], image);
    int count = simota_claims(&work.pyramid, control->inputs.truths + (size_t)image * work.max_truths, number, claims);
    for (int i = 0; i < count; i++)
        atomicMin(&work.claims[(size_t)image * work.cells + claims[i].cell], (unsigned long long)claims[i].rank);
}

// A thread for each cell of each level. Those of other levels only count.
static __global__ void score_cells(Assignment work, HeadInput own, int first_cell, View delta, LossSums *partials,
                                   const Control *control) {
    size_t index = (size_t)blockIdx.x * TEAM + threadIdx.x;
    int image = (int)(index / work.cells), cell = (int)(index % work.cells) - first_cell,
        cells = own.height * own.width;
    LossSums sums = {0, 0, (float)(image < work.images && work.claims[index] != NO_CLAIM)};
    if (image < work.images && cell >= 0 && cell < cells) {
        own = of_image(own, image);
        sums.squares =
            yolox_delta(&own, cell, work.claims[index], control->inputs.truths + (size_t)image * work.max_truths,
                        (float *)delta.data + ((size_t)image * cells + cell) * delta.stride);
    }
    sums = combine_sums(sums);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sums;
}

static __global__ void total_yolox_loss(LossSums *partials, int count, int images, Control *control) {
    LossSums sums = {0, 0, 0};
    for (int i = threadIdx.x; i < count; i += TEAM)
        sums = add_loss_sums(sums, partials[i]);
    sums = combine_sums(sums);
    if (threadIdx.x == 0) {
        partials->positives = yolox_scale(images, sums.positives);
        control->loss += (double)partials->positives * sums.squares;
    }
}

static size_t all_cells(const Node *node) {
    return (size_t)node->in[0].value.n * pyramid_cells(node, false);
}

static int cell_blocks(const Node *node) {
    return (int)((all_cells(node) + TEAM - 1) / TEAM);
}

// Scratch holds the delta, each level's input, the claims, and each block's sums.
static size_t yolox_scratch_bytes(const Node *node) {
    Tensor staged = staged_input(node);
    size_t bytes =
        tensor_bytes(&staged) + all_cells(node) * sizeof(uint64_t) + (size_t)cell_blocks(node) * sizeof(LossSums);
    for (int i = 0; i < node->level_count; i++) {
        staged = staged_input(node + node->levels[i]);
        bytes += tensor_bytes(&staged);
    }
    return bytes;
}

static bool backward_yolox(const Call *call) {
    const Node *node = call->node;
    Device *device = call->device;
    Tensor staged = staged_input(node);
    View delta = view_in(&device->scratch, &staged);
    Assignment work = {{{}, node->level_count}, delta.n, pyramid_cells(node, false), call->plan->max_truths, NULL};
    HeadInput own = {};
    size_t used = tensor_bytes(&staged);
    for (int i = 0; i < node->level_count; i++, used += tensor_bytes(&staged)) {
        const Node *level = node + node->levels[i];
        staged = staged_input(level);
        staged.offset = used;
        View in = view_in(&device->scratch, &staged);
        work.pyramid.levels[i] = HeadInput{(const Head *)call->table, (const float *)in.data, in.h, in.w, in.stride,
                                           call->plan->height,        call->plan->width};
        own = level == node ? work.pyramid.levels[i] : own;
        if (!copy_view(device, view_of(device, &level->in[0].value), in, 0, false))
            return false;
    }
    work.claims = (unsigned long long *)(device->scratch.data + used);
    LossSums *partials = (LossSums *)(work.claims + all_cells(node));
    return LAUNCH(device, clear_claims, dim3(cell_blocks(node)), TEAM, work) &&
           LAUNCH(device, claim_cells, dim3(divide_up(work.max_truths, TEAM), work.images), TEAM, work,
                  device->control) &&
           LAUNCH(device, score_cells, dim3(cell_blocks(node)), TEAM, work, own, pyramid_cells(node, true), delta,
                  partials, device->control) &&
           LAUNCH(device, total_yolox_loss, dim3(1), TEAM, partials, cell_blocks(node), work.images, device->control) &&
           LAUNCH(device, scale_deltas, blocks_for(delta), BLOCK, delta, call->views.in_delta[0], node->in[0].add,
                  partials, true, device->control);
}

static size_t detect_scratch_bytes(const Node *node) {
    Tensor staged = staged_input(node);
    if (node->has_backward && node->level_count > 0)
        return yolox_scratch_bytes(node);
    return node->has_backward ? 2 * tensor_bytes(&staged) + (size_t)box_blocks(node) * sizeof(LossSums) : 0;
}

static bool backward_detect(const Call *call) {
    if (call->node->level_count > 0)
        return backward_yolox(call);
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
                  call->node->in[0].add, partials, false, call->device->control);
}

const OpKernels head_kernels[] = {{OP_SOFTMAX, forward_classes, backward_classes, NULL},
                                  {OP_COST, forward_classes, backward_classes, NULL},
                                  {OP_DETECT, no_work, backward_detect, detect_scratch_bytes},
                                  {}};
