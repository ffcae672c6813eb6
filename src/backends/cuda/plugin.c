// The plug-in's one symbol.
#include "backends/cuda/device.h"

#define TEXT(number) #number
#define NUMBER(name) " " TEXT(name)

// `submit` finds this text in the file, since a login node may be unable to load the plug-in.
__attribute__((used)) static const char BUILD[] =
    CUDA_BUILD_MARK NUMBER(CUDART_VERSION) NUMBER(CUDNN_MINOR) NUMBER(OLDEST_ARCHITECTURE);

// CUDA keeps a current GPU for each thread, and the caller may have changed thread, or have used another GPU since.
// The nodes' calls need none of this, since they follow begin_pass().
#define ON_ITS_GPU(function, parameters, ...)                                                                          \
    static bool bound_##function parameters {                                                                          \
        return CUDA(cudaSetDevice(device->index)) && function(__VA_ARGS__);                                            \
    }

// clang-format off
ON_ITS_GPU(hold_state, (Device *device, State state, size_t count), device, state, count)
ON_ITS_GPU(write_state, (Device *device, State state, size_t at, size_t count, const float *values), device, state, at, count, values)
ON_ITS_GPU(read_state, (Device *device, State state, size_t at, size_t count, float *values), device, state, at, count, values)
ON_ITS_GPU(borrow_batch, (Device *device, Program *program, Batch *batch), device, program, batch)
ON_ITS_GPU(begin_pass, (Device *device, Program *program, const Pass *pass, bool *replayed), device, program, pass, replayed)
ON_ITS_GPU(queue_update, (Device *device, Program *program, const Update *update), device, program, update)
ON_ITS_GPU(collect_update, (Device *device, StepReport *report), device, report)
ON_ITS_GPU(read_tensor, (Device *device, const Tensor *tensor, float *values), device, tensor, values)
ON_ITS_GPU(write_tensor, (Device *device, const Tensor *tensor, const float *values), device, tensor, values)
ON_ITS_GPU(read_loss_scale, (Device *device, float *scale), device, scale)
ON_ITS_GPU(wait_for_device, (Device *device), device)
ON_ITS_GPU(fork_stream, (Device *device, float **deltas, void **stream), device, deltas, stream)
ON_ITS_GPU(join_stream, (Device *device), device)
// clang-format on

static Program *bound_prepare_program(Device *device, const Plan *plan) {
    return CUDA(cudaSetDevice(device->index)) ? prepare_program(device, plan) : NULL;
}

static void bound_read_usage(Device *device, DeviceUsage *usage) {
    (void)cudaSetDevice(device->index); // After a failure, the figures are unknown.
    read_usage(device, usage);
}

__attribute__((visibility("default"))) const Backend trainer_backend = {
    .version = BACKEND_VERSION,
    .open = open_device,
    .close = close_device,
    .hold_state = bound_hold_state,
    .write_state = bound_write_state,
    .read_state = bound_read_state,
    .footprint = program_footprint,
    .prepare = bound_prepare_program,
    .release = release_program,
    .borrow_batch = bound_borrow_batch,
    .begin_pass = bound_begin_pass,
    .nodes = &node_calls,
    .end_pass = end_pass,
    .update = bound_queue_update,
    .collect = bound_collect_update,
    .read_tensor = bound_read_tensor,
    .write_tensor = bound_write_tensor,
    .loss_scale = bound_read_loss_scale,
    .wait = bound_wait_for_device,
    .usage = bound_read_usage,
    .fork_stream = bound_fork_stream,
    .join_stream = bound_join_stream,
    .watch = watch_health,
};
