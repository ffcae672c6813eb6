// Buffers, the state arrays, and copies that the host waits for. None of this runs inside a training step.
#include "backends/cuda/device.h"

#include <string.h>
#include <time.h>

enum { SHORTEST_NAP = 50000, LONGEST_NAP = 2000000 }; // nanoseconds

void watch_health(Device *device, bool (*healthy)(void)) {
    device->healthy = healthy;
    device->broken = false;
}

bool wait_for_event(Device *device, cudaEvent_t event) {
    if (!device->healthy)
        return CUDA(cudaEventSynchronize(event));
    if (device->broken)
        return fail("the GPU's work was abandoned after a failure between the ranks");
    for (long nap = SHORTEST_NAP;; nap = MIN(nap + nap / 2, LONGEST_NAP)) {
        cudaError_t status = cudaEventQuery(event);
        if (status != cudaErrorNotReady)
            return cuda_succeeded(status, "cudaEventQuery");
        device->broken = !device->healthy();
        if (device->broken)
            return false;
        nanosleep(&(struct timespec){0, nap}, NULL);
    }
}

// Every upload is waited for by the main stream, so this covers both.
bool wait_for_device(Device *device) {
    return CUDA(cudaEventRecord(device->idle, device->stream)) && wait_for_event(device, device->idle);
}

// A copy of pageable memory may hold the host in the driver, awake, so queued work is slept through first.
bool copy_and_wait(Device *device, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    return bytes == 0 || (wait_for_device(device) && CUDA(cudaMemcpyAsync(to, from, bytes, kind, device->stream)) &&
                          wait_for_device(device));
}

bool grow_buffer(Device *device, Buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes)
        return true;
    if (!wait_for_device(device) || !CUDA(cudaFree(buffer->data)))
        return false;
    *buffer = (Buffer){NULL, 0};
    if (buffer != &device->readback)
        device->generation++;
    void *data = NULL;
    cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError(); // Otherwise a library would take it for the result of its next launch.
        return fail("the GPU has no room for %zu MiB more; raise subdivisions, or see what else is using it",
                    round_up(bytes, 1 << 20) >> 20);
    }
    if (!cuda_succeeded(status, "cudaMalloc"))
        return false;
    *buffer = (Buffer){data, bytes};
    return true;
}

bool grow_pinned_buffer(Device *device, Buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes)
        return true;
    if (!wait_for_device(device) || !CUDA(cudaFreeHost(buffer->data)))
        return false;
    *buffer = (Buffer){NULL, 0};
    void *data = NULL;
    if (!CUDA(cudaHostAlloc(&data, bytes, cudaHostAllocDefault)))
        return false;
    *buffer = (Buffer){memset(data, 0, bytes), bytes};
    return true;
}

// Kernels read parameters in whole packs, so the last array is padded like the others.
bool hold_state(Device *device, State state, size_t count) {
    Buffer *buffer = &device->state[state];
    device->filters_owner = NULL;
    if (state == STATE_PARAMETERS && !CUDA(reset_control(device))) // Another network has its own loss scale.
        return false;
    return grow_buffer(device, buffer, round_up(MAX(count, 1), PARAMETER_ALIGNMENT) * sizeof(float)) &&
           CUDA(cudaMemsetAsync(buffer->data, 0, buffer->bytes, device->stream));
}

static bool is_held(const Device *device, State state, size_t offset, size_t count) {
    return (offset + count) * sizeof(float) <= device->state[state].bytes ||
           fail("state array %d does not hold %zu values from %zu", (int)state, count, offset);
}

bool write_state(Device *device, State state, size_t offset, size_t count, const float *values) {
    if (state == STATE_PARAMETERS)
        device->filters_owner = NULL;
    return is_held(device, state, offset, count) && copy_and_wait(device, state_at(device, state, offset), values,
                                                                  count * sizeof(float), cudaMemcpyHostToDevice);
}

bool read_state(Device *device, State state, size_t offset, size_t count, float *values) {
    return is_held(device, state, offset, count) && copy_and_wait(device, values, state_at(device, state, offset),
                                                                  count * sizeof(float), cudaMemcpyDeviceToHost);
}

bool read_tensor(Device *device, const Tensor *tensor, float *values) {
    Tensor dense = dense_floats(tensor);
    size_t bytes = (size_t)dense.n * (size_t)dense.h * (size_t)dense.w * (size_t)dense.c * sizeof(float);
    return grow_buffer(device, &device->readback, bytes) &&
           copy_view(device, view_of(device, tensor), view_in(&device->readback, &dense), 0, false) &&
           copy_and_wait(device, values, device->readback.data, bytes, cudaMemcpyDeviceToHost);
}

bool write_tensor(Device *device, const Tensor *tensor, const float *values) {
    Tensor dense = dense_floats(tensor);
    size_t bytes = (size_t)dense.n * image_floats(&dense) * sizeof(float);
    return grow_buffer(device, &device->readback, bytes) &&
           copy_and_wait(device, device->readback.data, values, bytes, cudaMemcpyHostToDevice) &&
           copy_view(device, view_in(&device->readback, &dense), slice_in(&device->arena, tensor), 0, false);
}

bool read_loss_scale(Device *device, float *scale) {
    return copy_and_wait(device, scale, &device->control->loss_scale, sizeof *scale, cudaMemcpyDeviceToHost);
}
