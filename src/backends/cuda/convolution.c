// The three convolutions, on cuDNN. It sees padded channels as real ones, whose weights are zero.
#include "backends/cuda/device.h"

#include <stdlib.h>
#include <string.h>

typedef enum { FORWARD, BACKWARD_DATA, BACKWARD_FILTER, DIRECTION_COUNT } Direction;

enum { MAX_CANDIDATES = 32, UNSEARCHED = -1 };

typedef struct {
    int n, h, w, c, out_h, out_w, filters;
    Window window;
} Geometry;

// Shared by all the nodes of one shape, in every program, so that each shape is searched once.
struct Convolution {
    Convolution *next;
    Geometry shape;
    cudnnTensorDescriptor_t input, output;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t windows[DIRECTION_COUNT]; // each with the math type of its own algorithm
    int algorithms[DIRECTION_COUNT];
};

// The direction says which of these is written, and which are deltas.
typedef struct {
    void *input, *filter, *output;
} Operands;

typedef struct {
    int algorithm;
    cudnnMathType_t math;
    cudnnStatus_t status;
} Candidate;

static int extent_read(int outputs, int stride, int size, int dilation) {
    return (outputs - 1) * stride + (size - 1) * dilation + 1;
}

// cuDNN pads both sides alike. Darknet's output size ignores dilation, so a dilated layer may need another amount on
// the far side; its input is then copied into a frame of exactly the size that is read, after the filter in scratch.
static Tensor frame_of(const Node *node) {
    const Window *window = &node->operation.window;
    Tensor frame = node->in[0].value;
    int height = extent_read(node->raw.h, window->stride_y, window->size_y, window->dilation);
    int width = extent_read(node->raw.w, window->stride_x, window->size_x, window->dilation);
    int spare_y = frame.h + 2 * window->pad - height, spare_x = frame.w + 2 * window->pad - width;
    if (spare_y >= 0 && spare_y < window->stride_y && spare_x >= 0 && spare_x < window->stride_x)
        return (Tensor){0};
    FilterLayout layout = filter_layout(node);
    frame.offset = filter_bytes(&layout, frame.element);
    frame.h = height;
    frame.w = width;
    return frame;
}

FilterLayout filter_layout(const Node *node) {
    const Tensor *in = &node->in[0].value, *raw = &node->raw;
    const Window *window = &node->operation.window;
    FilterLayout layout = {.master = node->parameters.weights, .filters = raw->c, .padded_filters = raw->stride};
    if (node->operation.op == OP_CONNECTED) {
        layout.taps = 1;
        layout.channels = layout.padded_channels = in->h * in->w * in->c;
        return layout;
    }
    bool padded = in->stride != in->c || raw->stride != raw->c;
    layout.taps = window->size_y * window->size_x;
    layout.channels = in->c / window->groups;
    layout.padded_channels = padded ? in->stride : layout.channels;
    layout.block_filters = padded && window->groups > 1 ? raw->c / window->groups : 0;
    return layout;
}

static size_t scratch_bytes(const Node *node) {
    FilterLayout layout = filter_layout(node);
    Tensor frame = frame_of(node);
    return filter_bytes(&layout, node->raw.element) + tensor_bytes(&frame);
}

static Geometry geometry_of(const Node *node, const FilterLayout *layout) {
    Tensor frame = frame_of(node);
    const Tensor *in = frame.n ? &frame : &node->in[0].value;
    Geometry shape = {
        in->n, in->h, in->w, in->stride, node->raw.h, node->raw.w, node->raw.stride, node->operation.window};
    shape.window.groups = in->stride / layout->padded_channels;
    shape.window.pad = frame.n ? 0 : shape.window.pad;
    return shape;
}

// FMA math is what keeps TF32 out of an fp32 run.
static cudnnMathType_t preferred_math(const Device *device) {
    return device->mixed ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
}

// cuDNN takes dimensions in NCHW order whatever the layout.
static bool describe(const Device *device, Convolution *convolution) {
    const Geometry *shape = &convolution->shape;
    const Window *window = &shape->window;
    cudnnDataType_t type = device->mixed ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    bool ok = CUDNN(cudnnCreateTensorDescriptor(&convolution->input)) &&
              CUDNN(cudnnCreateTensorDescriptor(&convolution->output)) &&
              CUDNN(cudnnCreateFilterDescriptor(&convolution->filter)) &&
              CUDNN(cudnnSetTensor4dDescriptor(convolution->input, CUDNN_TENSOR_NHWC, type, shape->n, shape->c,
                                               shape->h, shape->w)) &&
              CUDNN(cudnnSetTensor4dDescriptor(convolution->output, CUDNN_TENSOR_NHWC, type, shape->n, shape->filters,
                                               shape->out_h, shape->out_w)) &&
              CUDNN(cudnnSetFilter4dDescriptor(convolution->filter, type, CUDNN_TENSOR_NHWC, shape->filters,
                                               shape->c / window->groups, window->size_y, window->size_x));
    for (int direction = 0; direction < DIRECTION_COUNT; direction++) {
        cudnnConvolutionDescriptor_t *descriptor = &convolution->windows[direction];
        convolution->algorithms[direction] = UNSEARCHED;
        ok = ok && CUDNN(cudnnCreateConvolutionDescriptor(descriptor)) &&
             CUDNN(cudnnSetConvolution2dDescriptor(*descriptor, window->pad, window->pad, window->stride_y,
                                                   window->stride_x, window->dilation, window->dilation,
                                                   CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)) &&
             CUDNN(cudnnSetConvolutionGroupCount(*descriptor, window->groups));
    }
    return ok;
}

static void destroy(Convolution *convolution) {
    if (convolution->input)
        (void)cudnnDestroyTensorDescriptor(convolution->input);
    if (convolution->output)
        (void)cudnnDestroyTensorDescriptor(convolution->output);
    if (convolution->filter)
        (void)cudnnDestroyFilterDescriptor(convolution->filter);
    for (int direction = 0; direction < DIRECTION_COUNT; direction++)
        if (convolution->windows[direction])
            (void)cudnnDestroyConvolutionDescriptor(convolution->windows[direction]);
    free(convolution);
}

void release_convolutions(Device *device) {
    while (device->convolutions) {
        Convolution *convolution = device->convolutions;
        device->convolutions = convolution->next;
        destroy(convolution);
    }
}

static bool find_or_describe(Device *device, const Geometry *shape, Convolution **found) {
    for (*found = device->convolutions; *found; *found = (*found)->next)
        if (memcmp(&(*found)->shape, shape, sizeof *shape) == 0)
            return true;
    Convolution *convolution = calloc(1, sizeof *convolution);
    if (!convolution)
        return fail("out of memory");
    convolution->shape = *shape;
    if (!describe(device, convolution)) {
        destroy(convolution);
        return false;
    }
    convolution->next = device->convolutions;
    *found = device->convolutions = convolution;
    return true;
}

static bool run(Device *device, const Convolution *convolution, Direction direction, Operands at, bool add) {
    const float alpha = 1, beta = add ? 1 : 0;
    cudnnConvolutionDescriptor_t window = convolution->windows[direction];
    int algorithm = convolution->algorithms[direction];
    const Buffer *workspace = &device->workspace;
    if (direction == FORWARD)
        return CUDNN(cudnnConvolutionForward(device->cudnn, &alpha, convolution->input, at.input, convolution->filter,
                                             at.filter, window, algorithm, workspace->data, workspace->bytes, &beta,
                                             convolution->output, at.output));
    if (direction == BACKWARD_DATA)
        return CUDNN(cudnnConvolutionBackwardData(device->cudnn, &alpha, convolution->filter, at.filter,
                                                  convolution->output, at.output, window, algorithm, workspace->data,
                                                  workspace->bytes, &beta, convolution->input, at.input));
    return CUDNN(cudnnConvolutionBackwardFilter(device->cudnn, &alpha, convolution->input, at.input,
                                                convolution->output, at.output, window, algorithm, workspace->data,
                                                workspace->bytes, &beta, convolution->filter, at.filter));
}

// Times every algorithm that fits the workspace, overwriting the result. The fastest comes first.
static bool rank(Device *device, const Convolution *convolution, Direction direction, Operands at,
                 Candidate *candidates, int *count) {
    cudnnConvolutionDescriptor_t window = convolution->windows[direction];
    const Buffer *workspace = &device->workspace;
    bool ok;
    if (direction == FORWARD) {
        cudnnConvolutionFwdAlgoPerf_t found[MAX_CANDIDATES];
        ok = CUDNN(cudnnFindConvolutionForwardAlgorithmEx(
            device->cudnn, convolution->input, at.input, convolution->filter, at.filter, window, convolution->output,
            at.output, CUDNN_CONVOLUTION_FWD_ALGO_COUNT, count, found, workspace->data, workspace->bytes));
        for (int i = 0; ok && i < *count; i++)
            candidates[i] = (Candidate){found[i].algo, found[i].mathType, found[i].status};
    } else if (direction == BACKWARD_DATA) {
        cudnnConvolutionBwdDataAlgoPerf_t found[MAX_CANDIDATES];
        ok = CUDNN(cudnnFindConvolutionBackwardDataAlgorithmEx(
            device->cudnn, convolution->filter, at.filter, convolution->output, at.output, window, convolution->input,
            at.input, CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT, count, found, workspace->data, workspace->bytes));
        for (int i = 0; ok && i < *count; i++)
            candidates[i] = (Candidate){found[i].algo, found[i].mathType, found[i].status};
    } else {
        cudnnConvolutionBwdFilterAlgoPerf_t found[MAX_CANDIDATES];
        ok = CUDNN(cudnnFindConvolutionBackwardFilterAlgorithmEx(
            device->cudnn, convolution->input, at.input, convolution->output, at.output, window, convolution->filter,
            at.filter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT, count, found, workspace->data, workspace->bytes));
        for (int i = 0; ok && i < *count; i++)
            candidates[i] = (Candidate){found[i].algo, found[i].mathType, found[i].status};
    }
    return ok;
}

// An algorithm that was timed can still refuse to run, so each is tried as it will be used, and with either beta.
static bool search(Device *device, Convolution *convolution, Direction direction, Operands at) {
    if (convolution->algorithms[direction] != UNSEARCHED)
        return true;
    cudnnConvolutionDescriptor_t window = convolution->windows[direction];
    Candidate candidates[MAX_CANDIDATES];
    int count = 0;
    if (!CUDNN(cudnnSetConvolutionMathType(window, preferred_math(device))) ||
        !rank(device, convolution, direction, at, candidates, &count))
        return false;
    for (int i = 0; i < count; i++) {
        cudnnMathType_t math = device->mixed ? candidates[i].math : CUDNN_FMA_MATH;
        if (candidates[i].status != CUDNN_STATUS_SUCCESS)
            continue;
        convolution->algorithms[direction] = candidates[i].algorithm;
        if (CUDNN(cudnnSetConvolutionMathType(window, math)) && run(device, convolution, direction, at, false) &&
            (direction != BACKWARD_DATA || run(device, convolution, direction, at, true)))
            return wait_for_device(device);
        (void)cudaGetLastError();
    }
    convolution->algorithms[direction] = UNSEARCHED;
    return fail("cuDNN has no algorithm for this convolution within %zu MiB of workspace; raise subdivisions",
                device->workspace.bytes >> 20);
}

static View input_of(const Call *call, View unframed) {
    Tensor frame = frame_of(call->node);
    return frame.n ? view_in(&call->device->scratch, &frame) : unframed;
}

static Operands operands_of(const Call *call, const void *filter) {
    return (Operands){input_of(call, call->views.in[0]).data, (void *)filter, call->views.raw.data};
}

// The search runs on the node's own place in the arena, which holds nothing between passes.
bool prepare_convolution(const Call *call) {
    Device *device = call->device;
    NodeState *state = call->state;
    Geometry shape = geometry_of(call->node, &state->layout);
    Operands at = operands_of(call, device->scratch.data);
    if (!find_or_describe(device, &shape, &state->convolution) || !search(device, state->convolution, FORWARD, at))
        return false;
    if (call->node->in[0].delta.n && !search(device, state->convolution, BACKWARD_DATA, at))
        return false;
    return !call->node->learns || search(device, state->convolution, BACKWARD_FILTER, at);
}

static bool fill_frame(const Call *call) {
    View in = call->views.in[0];
    int pad = call->node->operation.window.pad;
    return !frame_of(call->node).n || copy_view(call->device, in, input_of(call, in), -pad, false);
}

// The parts of a route leave its padding unwritten, and a zero weight does not cancel a NaN.
static bool has_stale_padding(const Plan *plan, const Node *node) {
    const Tensor *in = &node->in[0].value;
    for (const Node *earlier = plan->nodes; earlier < node && in->stride != in->c; earlier++)
        if (earlier->operation.op == OP_COPY && earlier->out.value.offset == in->offset)
            return true;
    return false;
}

static bool forward_convolution(const Call *call) {
    Device *device = call->device;
    Operands at = operands_of(call, working_filter(device, &call->state->layout));
    if (has_stale_padding(call->plan, call->node) && !clear_padding(device, call->views.in[0]))
        return false;
    return fill_frame(call) && run(device, call->state->convolution, FORWARD, at, false);
}

static bool backward_weights(const Call *call) {
    Device *device = call->device;
    Operands at = operands_of(call, device->scratch.data);
    if (!fill_frame(call) || !run(device, call->state->convolution, BACKWARD_FILTER, at, false))
        return false;
    return gather_weight_deltas(device, &call->state->layout);
}

static bool backward_convolution(const Call *call) {
    const NodeViews *p = &call->views;
    if (call->node->learns && !backward_weights(call))
        return false;
    if (!p->in_delta[0].data)
        return true;
    View delta = input_of(call, p->in_delta[0]);
    Operands at = {delta.data, (void *)working_filter(call->device, &call->state->layout), p->raw.data};
    bool framed = frame_of(call->node).n > 0;
    if (!run(call->device, call->state->convolution, BACKWARD_DATA, at, !framed && p->add[0]))
        return false;
    return !framed || copy_view(call->device, delta, p->in_delta[0], call->node->operation.window.pad, p->add[0]);
}

const OpKernels convolution_kernels[] = {{OP_CONVOLUTION, forward_convolution, backward_convolution, scratch_bytes},
                                         {0}};
