// What the parts of the CUDA plug-in share. The .c files run on the host; the .cu files hold the kernels.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backends/backend.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    PACK = 8,       // channels that one thread moves at once: 16 bytes of fp16
    SLOT_COUNT = 3, // batches: one running, one queued, one being filled
    STEP_COUNT = 3  // updates: two outstanding, and the one whose passes are being queued
};

// A tensor at its device address. Packs that start below channel `whole` move as vectors; the rest lane by lane.
typedef struct {
    char *data; // NULL if absent
    int n, h, w, c, stride, whole;
    bool half;
} View;

// All that differs between passes. Kernels read it from device memory, since a graph freezes their arguments.
typedef struct {
    Pass pass;
    const void *pixels;
    const Truth *truths;
    const int *truth_counts;
} PassInputs;

// Lives on the device, so that the host never has to wait for a decision.
typedef struct {
    PassInputs inputs;
    double loss;
    float loss_scale;            // of the deltas in the arena; those in the state are never scaled
    int clean_updates, patience; // The scale doubles when these meet.
    bool overflowed;
} Control;

// How a layer's master weights, filters x taps x channels, lie in the copy that cuDNN or cuBLAS reads.
typedef struct {
    size_t master;  // floats into the state
    size_t working; // bytes into Device.filters
    int filters, taps, channels;
    int padded_filters, padded_channels;
    // Padding would move the borders of groups, so a padded layer runs as one group with a block-diagonal filter. This
    // is then the filters in each block, and otherwise 0.
    int block_filters;
} FilterLayout;

typedef struct Convolution Convolution;

typedef struct {
    FilterLayout layout;
    Convolution *convolution; // owned by the device
    size_t table;             // bytes into Program.tables: batch norm's means and variances, or a Head
} NodeState;

struct Program {
    const Plan *plan;
    NodeState *nodes;
    char *tables; // on the device: the segments, the filter layouts at `layouts`, and each node's table
    size_t layouts;
    int layout_count;
    size_t largest_filter, largest_segment; // in packs
    bool warm, unrecordable;
    cudaGraphExec_t graph;
    unsigned generation; // the device's, when the graph was recorded
};

typedef struct {
    char *data;
    size_t bytes;
} Buffer;

typedef enum { MARK_UPLOAD, MARK_UPLOADED, MARK_COMPUTE, MARK_COMPUTED, MARK_COUNT } Mark;

typedef struct {
    cudaEvent_t began, done;
    StepReport report;
} Step;

// One batch on its way through the device.
typedef struct {
    Buffer pinned, uploaded;
    cudaEvent_t marks[MARK_COUNT];
    double queued_at;
    Step *step; // the update that has still to be told this pass's times
} BatchSlot;

struct Device {
    const Host *host;
    int index;
    bool (*healthy)(void);
    bool broken; // `healthy` has failed, so what the GPU holds cannot be trusted.
    bool mixed;
    int processors;
    size_t workspace_limit;
    cudaStream_t stream, upload_stream, exchange_stream;
    cudaEvent_t idle, handover;
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
    struct Nvml *nvml;

    Buffer state[STATE_COUNT];
    Buffer arena, filters, readback, cublas_workspace;
    Buffer workspace;    // cuDNN's
    Buffer scratch;      // ours, for the length of one node's forward or backward
    unsigned generation; // counts the moves of buffers, each of which voids every recorded graph
    Control *control;
    const Program *filters_owner; // the program for which `filters` is up to date
    Convolution *convolutions;

    BatchSlot slots[SLOT_COUNT];
    Step steps[STEP_COUNT];
    double *losses; // pinned; one for each of `steps`
    uint64_t passes, updates, collected;
    double upload_end;
};

// errors.c. Each macro records an error that names the call, and is false, unless the call succeeds.
#define CUDA(call) cuda_succeeded(call, #call)
#define CUDNN(call) cudnn_succeeded(call, #call)
#define CUBLAS(call) cublas_succeeded(call, #call)
bool cuda_succeeded(cudaError_t status, const char *call);
bool cudnn_succeeded(cudnnStatus_t status, const char *call);
bool cublas_succeeded(cublasStatus_t status, const char *call);
extern const Host *error_host;

// device.c
Device *open_device(const DeviceRequest *request, DeviceInfo *info);
void close_device(Device *device);

// cudnn_parts.c
void load_cudnn_parts(void);

// nvml.c. NULL, which the others accept, where NVML is missing.
struct Nvml *open_nvml(int index);
void close_nvml(struct Nvml *nvml);
void read_usage(Device *device, DeviceUsage *usage);

// memory.c. Growing waits for queued work, and loses the contents.
bool grow_buffer(Device *device, Buffer *buffer, size_t bytes);
bool grow_pinned_buffer(Device *device, Buffer *buffer, size_t bytes);
bool copy_and_wait(Device *device, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind);
bool wait_for_event(Device *device, cudaEvent_t event);
bool wait_for_device(Device *device);
void watch_health(Device *device, bool (*healthy)(void));
bool hold_state(Device *device, State state, size_t count);
bool write_state(Device *device, State state, size_t offset, size_t count, const float *values);
bool read_state(Device *device, State state, size_t offset, size_t count, float *values);
bool read_tensor(Device *device, const Tensor *tensor, float *values);
bool write_tensor(Device *device, const Tensor *tensor, const float *values);
bool read_loss_scale(Device *device, float *scale);

// program.c
size_t program_footprint(Device *device, const Plan *plans, int count);
Program *prepare_program(Device *device, const Plan *plan);
void release_program(Device *device, Program *program);

// pass.c
size_t batch_bytes(const Plan *plan);
bool borrow_batch(Device *device, Program *program, Batch *batch);
bool begin_pass(Device *device, Program *program, const Pass *pass, bool *replayed);
bool end_pass(Device *device, Program *program);
bool fork_stream(Device *device, float **deltas, void **stream);
bool join_stream(Device *device);
bool queue_update(Device *device, Program *program, const Update *update);
bool collect_update(Device *device, StepReport *report);

// A node's tensors, which a kernel takes by value. A delta that is not wanted has no data.
typedef struct {
    View in[2], in_delta[2], raw, out, out_delta;
    bool add[2];
    Activation activation;
} NodeViews;

// One node of one program.
typedef struct {
    Device *device;
    const Plan *plan;
    const Node *node;
    NodeState *state;
    char *table; // the node's, on the device
    NodeViews views;
} Call;

// Queues one node's work in one direction, without its epilogue.
typedef bool NodeFunction(const Call *call);

// Each file of kernels lists its ops, and ends the list with an empty item.
typedef struct {
    Op op;
    NodeFunction *forward, *backward;
    size_t (*scratch_bytes)(const Node *node); // NULL if it takes none
} OpKernels;

extern const OpKernels convolution_kernels[], connected_kernels[], epilogue_kernels[], pool_kernels[],
    elementwise_kernels[], rearrange_kernels[], head_kernels[];

static inline bool no_work(const Call *call) {
    (void)call;
    return true;
}

// table.c
const OpKernels *find_kernels(Op op); // NULL if it lacks a kernel
Call call_of(Device *device, const Program *program, int index);
extern const NodeCalls node_calls;

// convolution.c
FilterLayout filter_layout(const Node *node);
NodeFunction prepare_convolution;
void release_convolutions(Device *device);

// epilogue.cu
NodeFunction forward_epilogue, backward_epilogue;
size_t epilogue_scratch_bytes(const Device *device, const Node *node);

// rearrange.cu. to(y, x) = from(y + shift, x + shift), or 0 outside it.
bool copy_view(Device *device, View from, View to, int shift, bool add);
bool clear_tensor(Device *device, const Tensor *tensor);
bool clear_padding(Device *device, View view);

// parameters.cu
cudaError_t reset_control(Device *device);
bool set_pass_inputs(Device *device, const PassInputs *inputs);
bool refresh_filters(Device *device, const Program *program);
// From the start of the scratch buffer, where they lie like the working copy, into the state.
bool gather_weight_deltas(Device *device, const FilterLayout *layout);
bool update_parameters(Device *device, const Program *program, const Update *update);

// These three sizes are rounded up, so that what follows is aligned.
static inline size_t tensor_bytes(const Tensor *tensor) {
    size_t elements = (size_t)tensor->n * (size_t)tensor->h * (size_t)tensor->w * (size_t)tensor->stride;
    return round_up(elements * element_bytes(tensor->element), TENSOR_ALIGNMENT);
}

static inline size_t filter_bytes(const FilterLayout *layout, Element element) {
    size_t elements = (size_t)layout->padded_filters * (size_t)layout->taps * (size_t)layout->padded_channels;
    return round_up(elements * element_bytes(element), TENSOR_ALIGNMENT);
}

static inline size_t channel_array_bytes(int channels) {
    return round_up((size_t)channels, PARAMETER_ALIGNMENT) * sizeof(float);
}

// An fp32 tensor of the same shape with no padding, for the start of a buffer.
static inline Tensor dense_floats(const Tensor *like) {
    Tensor tensor = {0, like->n, like->h, like->w, like->c, like->c, ELEMENT_F32};
    return tensor;
}

// For a tensor whose neighbouring channels may belong to another.
static inline View slice_in(const Buffer *buffer, const Tensor *tensor) {
    bool aligned = tensor->offset % 16 == 0 && (size_t)tensor->stride * element_bytes(tensor->element) % 16 == 0;
    View view = {tensor->n ? buffer->data + tensor->offset : NULL,
                 tensor->n,
                 tensor->h,
                 tensor->w,
                 tensor->c,
                 tensor->stride,
                 aligned ? tensor->c / PACK * PACK : 0,
                 tensor->element == ELEMENT_F16};
    return view;
}

// For a tensor that owns its padding. Padding may hold anything, and kernels that store write zeros there.
static inline View view_in(const Buffer *buffer, const Tensor *tensor) {
    View view = slice_in(buffer, tensor);
    if (tensor->offset % 16 == 0 && tensor->stride == divide_up(tensor->c, PACK) * PACK)
        view.whole = tensor->stride;
    return view;
}

static inline View view_of(const Device *device, const Tensor *tensor) {
    return view_in(&device->arena, tensor);
}

static inline float *state_at(const Device *device, State state, size_t offset) {
    return (float *)device->state[state].data + offset;
}

// The weights as the libraries read them. In fp32 nothing is padded, so the master weights serve.
static inline const void *working_filter(const Device *device, const FilterLayout *layout) {
    if (device->mixed)
        return device->filters.data + layout->working;
    return state_at(device, STATE_PARAMETERS, layout->master);
}

#ifdef __cplusplus
}
#endif
