// All that a device must know: tensors, the nodes of a plan, and one table of functions. Back ends never see cfg text
// or files. Activations are NHWC and weights OHWI on every device. A "delta" is minus the gradient of the loss.
#pragma once

#include "backends/math/activation.h"
#include "backends/math/head.h"
#include "backends/math/truth.h"
#include "backends/math/update.h"
#include "base/plugin.h"

enum { BACKEND_VERSION = 10 }; // Raise it when a type here changes, so that a stale plug-in is refused.

enum {
    TENSOR_ALIGNMENT = 256,  // bytes; of each buffer in the arena
    PARAMETER_ALIGNMENT = 64 // floats; of each array in the state
};

typedef enum { ELEMENT_F32, ELEMENT_F16 } Element;

static inline size_t element_bytes(Element element) {
    return element == ELEMENT_F16 ? 2 : 4;
}

// A place in the device's arena. Every tensor has fewer than 2^31 elements, and one with n == 0 is absent.
typedef struct {
    size_t offset; // bytes
    int n, h, w, c;
    int stride; // elements from one pixel to the next; more than c for padded channels or a slice of a route
    Element element;
} Tensor;

static inline size_t image_floats(const Tensor *tensor) {
    return (size_t)tensor->h * (size_t)tensor->w * (size_t)tensor->c;
}

typedef struct {
    Tensor value;
    Tensor delta; // absent in inference, and where nothing before this point learns
    bool add;     // An input's delta: add to it. Otherwise store every element.
    Tensor clear; // If present, it is cleared before the node's backward.
} Operand;

typedef enum {
    OP_INPUT,       // The batch's pixels: bytes / 255 in training, floats in inference.
    OP_CONVOLUTION, // Computes `raw` from in[0] and the weights.
    OP_CONNECTED,   // A convolution whose window covers its input, which is dense: stride == c.
    OP_BATCHNORM,   // raw = in[0]
    OP_MAXPOOL,     // Outside the image is ignored, and the first maximum in reading order wins.
    OP_AVGPOOL,     // over the whole image
    OP_DROPOUT,     // only in training plans
    OP_SHORTCUT,    // activation(in[0] + in[1]) by shortcut_source(), on shared channels. Unequal: in[1] always adds.
    OP_MULTIPLY,    // activation(in[0] * in[1]); in[0] is broadcast along its dimensions of size 1.
    OP_COPY,        // one part of a route
    OP_UPSAMPLE,    // nearest, times `scale`
    OP_REORG,       // by reorg_source()
    OP_CROP,        // by crop_window(), then 2x - 1 if `adjust`
    OP_SOFTMAX,     // Softmax and cost flatten their input in CHW order
    OP_COST,        // into `out`, which is fp32 and n x 1 x 1 x outputs.
    OP_DETECT,      // [yolo], [region] or [yolox]. It has no output: detections are decoded on the host from in[0].
    OP_COUNT
} Op;

// What the planner and the devices must know of an op. One that maps tensors to a tensor has none of these.
typedef struct {
    bool epilogue;      // It computes `raw`. Bias or batch norm, the activation and a 2x2 pool then give `out`.
    bool head;          // It ends a branch. Backward gives in[0]'s delta and the loss.
    bool partial_delta; // Backward reaches only a part of in[0]'s delta, so it always adds.
} OpTraits;

#ifndef __cplusplus // which has no such initialisers
static const OpTraits OP_TRAITS[OP_COUNT] = {
    [OP_CONVOLUTION] = {.epilogue = true}, [OP_CONNECTED] = {.epilogue = true}, [OP_BATCHNORM] = {.epilogue = true},
    [OP_CROP] = {.partial_delta = true},   [OP_SOFTMAX] = {.head = true},       [OP_COST] = {.head = true},
    [OP_DETECT] = {.head = true}};
#endif

// Output (y, x) reads input (y * stride_y - pad + i * dilation, x * stride_x - pad + j * dilation), for i below
// size_y and j below size_x. The output tensor's size says where that ends; the far side may need more or less padding.
typedef struct {
    int size_y, size_x, stride_y, stride_x, pad, dilation, groups;
} Window;

typedef struct {
    int groups;        // Softmax: contiguous slices of the flattened input.
    float temperature; // Softmax divides its input by this, but not its delta.
    float scale;       // delta = scale * (target - out); the loss is -sum(target * ln out), or sum((target - out)^2)
    float smoothing;   // for class_target()
} ClassLoss;

// What a layer's section says, as far as a device needs it.
typedef struct {
    Op op;
    Activation activation;
    bool batch_norm;
    Window window;     // convolution, connected, maxpool; upsample and reorg use stride_x
    float probability; // dropout
    float scale;       // upsample
    bool flip, adjust; // crop
    ClassLoss loss;    // softmax, cost
    const Head *head;  // detect
} Operation;

// Offsets in floats, the same in every state array. They rise, and an array that a layer lacks is empty.
typedef struct {
    size_t weights, biases, scales, means, variances;
} Parameters;

typedef struct {
    Operation operation;
    int layer; // in the cfg, from 0; -1 for the input
    Operand in[2], out;

    Tensor raw; // Only with an epilogue. Backward may overwrite it with its delta, and leaves `out`'s delta undefined.
    Parameters parameters;
    bool pool;   // A fused maxpool of size 2 and stride 2: `out` is half of `raw`, rounded up.
    bool learns; // Backward gives its parameters' deltas. Batch norm then normalises with the batch's statistics, and
                 // gives their mean and sample variance as deltas; otherwise it uses the rolling ones.
    bool has_backward;
    bool feeds_next; // A convolution whose `out` is the next node's in[0], and is read by nothing else.
    int levels[MAX_LEVELS], level_count; // A [yolox] reads all of them. These say how many nodes further on each is.
} Node;

// In one image: those of all a [yolox]'s levels, or only of the levels before its own.
static inline int pyramid_cells(const Node *node, bool only_before) {
    int cells = 0;
    for (int i = 0; i < node->level_count && (!only_before || node->levels[i] < 0); i++)
        cells += node[node->levels[i]].in[0].value.h * node[node->levels[i]].in[0].value.w;
    return cells;
}

// What the host reads of a head after a pass: a classifier's outputs, or a detector's input.
static inline const Tensor *head_tensor(const Node *node) {
    return node->operation.op == OP_DETECT ? &node->in[0].value : &node->out.value;
}

// In inference each worker may take a few images through the first nodes alone, and so never wait for another. A tensor
// that only those nodes use holds one part's images, and each worker has its own copy, `bytes` after the one before.
typedef struct {
    int nodes, images, workers; // All are 0 in a plan without parts.
    size_t bytes;
} Parts;

typedef struct {
    bool training;
    int batch, height, width, channels;
    int max_truths; // per image
    int head_count; // A pass's loss is the mean over its heads.
    int node_count, segment_count;
    Node *nodes;       // Forward runs them in order, and backward in reverse.
    Segment *segments; // what an update changes
    size_t arena_bytes;
    Parts parts;
} Plan;

// How a device wants its tensors planned.
typedef struct {
    Element element;
    int channel_multiple; // Strides are rounded up to this, except for a connected layer's input and a head's output.
    bool slices;          // Whether a tensor may be some channels of a wider one, which makes routes free.
    bool parts;           // Whether it can run Parts.
} TensorRules;

// Host memory that the device lends for one pass. Images are dense HWC.
typedef struct {
    uint8_t *bytes; // training
    float *floats;  // inference
    Truth *truths;  // training: max_truths for each image
    int *truth_counts;
} Batch;

typedef struct {
    uint64_t seed;
    uint64_t first_sample; // Image i is sample first_sample + i of the run: for layer_key(), and a region's warm-up.
    bool accumulate;       // Add to the parameters' deltas and the loss. An update's first pass stores them.
    bool stepwise;         // The caller acts between nodes: finish each one, and neither record nor replay.
} Pass;

// Arrays of one float for each parameter. A device holds only those that it was asked to.
typedef enum { STATE_PARAMETERS, STATE_DELTAS, STATE_VELOCITY, STATE_SECOND_MOMENT, STATE_AVERAGE, STATE_COUNT } State;

typedef struct {
    double loss; // summed over the update's images
    // Measured by an asynchronous device: the time that it was busy with each, and when each began on Host.clock.
    double upload_seconds, compute_seconds, upload_start, compute_start;
} StepReport;

typedef struct {
    float utilisation; // from 0 to 1, or NaN if unknown
    size_t memory_used;
} DeviceUsage;

typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_MIXED } Precision;

typedef struct {
    const Host *host;
    int index;
    Precision precision;
    bool wraps; // The index counts round and round the visible devices.
} DeviceRequest;

// What an open device is, and what it can do.
typedef struct {
    char name[128];       // "Tesla V100-SXM2-16GB"
    char libraries[256];  // versions, and the kernels in use
    char uuid[16];        // tells one GPU from another
    int device_count;     // of this kind
    bool asynchronous;    // Work is queued, and the host is free meanwhile.
    size_t free_memory;   // 0 if the device works in the host's memory
    size_t library_bytes; // the host's memory that its libraries take
    bool has_nccl;        // NCCL can sum deltas between such devices. Otherwise MPI does, through the host.
    TensorRules rules;
} DeviceInfo;

typedef struct Device Device;
typedef struct Program Program; // a plan, prepared for one device

// A device's work on one node. Here and below, a function that fails records an error through the Host.
typedef struct {
    bool (*supports)(Op op); // whether it has the kernels for both directions
    bool (*forward)(Device *device, Program *program, int node);
    bool (*clear)(Device *device, const Tensor *tensor);
    bool (*backward)(Device *device, Program *program, int node);
} NodeCalls;

typedef struct {
    int version;
    Device *(*open)(const DeviceRequest *request, DeviceInfo *info);
    void (*close)(Device *device);

    // Allocates one zeroed state array. Reading and writing wait for queued work.
    bool (*hold_state)(Device *device, State state, size_t count);
    bool (*write_state)(Device *device, State state, size_t offset, size_t count, const float *values);
    bool (*read_state)(Device *device, State state, size_t offset, size_t count, float *values);

    // The bytes that preparing all these plans would take, arena included, without taking them.
    size_t (*footprint)(Device *device, const Plan *plans, int count);
    // Optional: the host's address space that it would also map, and hardly touch. It may map `spare` more, for speed.
    size_t (*address_bytes)(Device *device, const Plan *plan, size_t spare);
    // Takes all that the plan's passes need. Programs share one arena and one workspace, which grow to fit the largest,
    // so a pass leaves nothing behind for another program. The plan outlives the program.
    Program *(*prepare)(Device *device, const Plan *plan);
    void (*release)(Device *device, Program *program);

    // A pass: borrow_batch, fill it, begin_pass, run_nodes() unless `replayed`, end_pass.
    bool (*borrow_batch)(Device *device, Program *program, Batch *batch); // sleeps until one is free
    bool (*begin_pass)(Device *device, Program *program, const Pass *pass, bool *replayed);
    const NodeCalls *nodes;
    bool (*end_pass)(Device *device, Program *program);

    // The only call that changes lasting state, so passes without an update are simply dropped.
    bool (*update)(Device *device, Program *program, const Update *update);
    // Sleeps until the oldest update that has not been collected is done. At most two are ever outstanding.
    bool (*collect)(Device *device, StepReport *report);

    // Both wait, then copy a tensor as dense fp32: a head's after the pass, or one outside Parts in a stepwise pass.
    bool (*read_tensor)(Device *device, const Tensor *tensor, float *values);
    bool (*write_tensor)(Device *device, const Tensor *tensor, const float *values);
    bool (*loss_scale)(Device *device, float *scale); // Optional: the deltas of tensors are this many times too large.
    bool (*wait)(Device *device);
    void (*usage)(Device *device, DeviceUsage *usage); // never waits for queued work

    // GPUs only, to sum deltas between them beside the pass. The first gives the deltas' address, and a second stream
    // that waits for all that was queued so far. The second makes all later work wait for that stream.
    bool (*fork_stream)(Device *device, float **deltas, void **stream);
    bool (*join_stream)(Device *device);
    // A sum that has failed never ends. So every wait asks `healthy` now and then, and fails for good once it does.
    void (*watch)(Device *device, bool (*healthy)(void)); // NULL ends this
} Backend;

// A plug-in's one symbol is `const Backend trainer_backend`.
#define BACKEND_SYMBOL "trainer_backend"

typedef bool AfterNode(void *context, int node, bool backward); // False ends the pass.

// The order of a pass, for the engine and for a device that records one. `after` may be NULL.
static inline bool run_nodes(const NodeCalls *calls, Device *device, Program *program, const Plan *plan,
                             AfterNode *after, void *context) {
    for (int i = 0; i < plan->node_count; i++)
        if (!calls->forward(device, program, i) || (after && !after(context, i, false)))
            return false;
    for (int i = plan->node_count - 1; i >= 0; i--) {
        const Node *node = &plan->nodes[i];
        if (!node->has_backward)
            continue;
        const Tensor *cleared[] = {&node->out.clear, &node->in[0].clear, &node->in[1].clear};
        for (int j = 0; j < 3; j++)
            if (cleared[j]->n && !calls->clear(device, cleared[j]))
                return false;
        if (!calls->backward(device, program, i) || (after && !after(context, i, true)))
            return false;
    }
    return true;
}

// One of a device's state arrays, for code that moves it to or from a file or another rank.
typedef struct {
    const Backend *backend;
    Device *device;
    State state;
} StateArray;

static inline bool array_read(StateArray array, size_t start, size_t end, float *values) {
    return array.backend->read_state(array.device, array.state, start, end - start, values);
}

static inline bool array_write(StateArray array, size_t start, size_t end, const float *values) {
    return array.backend->write_state(array.device, array.state, start, end - start, values);
}
