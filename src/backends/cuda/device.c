// Opens a GPU, or says exactly why it cannot be used.
#include "backends/cuda/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OLD_GPU_BUILD "`make cuda12` builds one with CUDA 12.9, which supports compute capability 6.1 and up"

enum {
    MIB = 1 << 20,
    KERNEL_RESERVE = 384 * MIB,        // The libraries load their kernels on first use, and graphs take some too.
    FIRST_CUDNN_WITHOUT_VOLTA = 91100, // 9.11
    OLDEST_CAPABILITY_OF_NEW_LIBRARIES = 75
};

static bool explain_old_driver(int driver) {
    return fail("the NVIDIA driver is too old: it supports CUDA %d.%d, and the plug-in was built with CUDA %d.%d. "
                "Update the driver%s",
                driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                CUDART_VERSION >= 13000 && driver >= 12000 ? ", or build with CUDA 12.9: `make cuda12`" : "");
}

static bool count_gpus(int *count) {
    int driver = 0;
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaSuccess && *count > 0)
        return true;
    if (status == cudaErrorStubLibrary)
        return fail("no NVIDIA driver: the libcuda.so.1 found is the toolkit's stub; take its folder out of "
                    "LD_LIBRARY_PATH");
    if (status == cudaErrorInsufficientDriver && CUDA(cudaDriverGetVersion(&driver)))
        return driver ? explain_old_driver(driver) : fail("no NVIDIA driver is installed");
    if (status != cudaSuccess && status != cudaErrorNoDevice)
        return fail("the NVIDIA driver does not start: %s", cudaGetErrorString(status));
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible ? fail("no CUDA device is visible: CUDA_VISIBLE_DEVICES is \"%s\"", visible)
                   : fail("no CUDA device is visible");
}

static int capability_of(const struct cudaDeviceProp *gpu) {
    return gpu->major * 10 + gpu->minor;
}

// The first kernel that runs. It shows whether this build holds code that the GPU and its driver accept.
static bool probe(Device *device, const struct cudaDeviceProp *gpu) {
    cudaError_t status = reset_control(device);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
        return fail("this build of the plug-in (CUDA %d.%d) has no code for the %s, of compute capability %d.%d; %s",
                    CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, gpu->name, gpu->major, gpu->minor,
                    capability_of(gpu) < 61                                   ? "no build supports GPUs below 6.1"
                    : capability_of(gpu) < OLDEST_CAPABILITY_OF_NEW_LIBRARIES ? OLD_GPU_BUILD
                                                                              : "add it to make's CUDA_ARCHITECTURES");
    int driver = 0;
    if (status == cudaErrorUnsupportedPtxVersion && CUDA(cudaDriverGetVersion(&driver)))
        return explain_old_driver(driver);
    Control control;
    if (!cuda_succeeded(status, "the probe kernel") ||
        !copy_and_wait(device, &control, device->control, sizeof control, cudaMemcpyDeviceToHost))
        return false;
    return control.loss_scale == 1 || fail("the probe kernel gave a wrong result on the %s", gpu->name);
}

// Every cuDNN 9 has the same file name, so the loader may have found another than the one that was linked.
static bool check_cudnn(const struct cudaDeviceProp *gpu) {
    size_t version = cudnnGetVersion(), runtime = cudnnGetCudartVersion();
    if (runtime / 1000 != CUDART_VERSION / 1000)
        return fail("the cuDNN that was loaded is for CUDA %zu, but the plug-in was built with CUDA %d; check "
                    "LD_LIBRARY_PATH",
                    runtime / 1000, CUDART_VERSION / 1000);
    if (version >= FIRST_CUDNN_WITHOUT_VOLTA && capability_of(gpu) < OLDEST_CAPABILITY_OF_NEW_LIBRARIES)
        return fail("cuDNN %zu.%zu has no code for the %s, so this plug-in cannot use it; " OLD_GPU_BUILD,
                    version / 10000, version % 10000 / 100, gpu->name);
    return true;
}

// The TU116 and TU117 chips report 7.5 like the rest of Turing, but have no tensor cores, and give NaN in fp16.
static bool has_tensor_cores(const struct cudaDeviceProp *gpu) {
    static const char *const without[] = {"GTX 16", " MX",    " T400",  " T500",  " T550",
                                          " T600",  " T1000", " T1200", " T2000", "CMP 30HX"};
    for (int i = 0; i < COUNT_OF(without) && capability_of(gpu) == 75; i++)
        if (strstr(gpu->name, without[i]))
            return false;
    return gpu->major >= 7;
}

// Without both the device's flag and the event's, a waiting thread spins.
static bool create_event(cudaEvent_t *event) {
    return CUDA(cudaEventCreateWithFlags(event, cudaEventBlockingSync));
}

static bool create_queues(Device *device, int index) {
    bool ok = CUDA(cudaSetDevice(index)) && CUDA(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync)) &&
              CUDA(cudaStreamCreateWithFlags(&device->stream, cudaStreamNonBlocking)) &&
              CUDA(cudaStreamCreateWithFlags(&device->upload_stream, cudaStreamNonBlocking)) &&
              CUDA(cudaStreamCreateWithFlags(&device->exchange_stream, cudaStreamNonBlocking)) &&
              create_event(&device->idle) && create_event(&device->handover);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        for (int mark = 0; mark < MARK_COUNT; mark++)
            ok = ok && create_event(&device->slots[slot].marks[mark]);
    for (int step = 0; step < STEP_COUNT; step++)
        ok = ok && create_event(&device->steps[step].began) && create_event(&device->steps[step].done);
    return ok && CUDA(cudaMalloc((void **)&device->control, sizeof *device->control)) &&
           CUDA(cudaHostAlloc((void **)&device->losses, STEP_COUNT * sizeof *device->losses, cudaHostAllocDefault));
}

// cuBLAS gets a workspace so that it allocates none inside a graph. Setting the stream drops it, hence the order.
static bool create_libraries(Device *device, const struct cudaDeviceProp *gpu) {
    Buffer *workspace = &device->cublas_workspace;
    return CUDNN(cudnnCreate(&device->cudnn)) && CUDNN(cudnnSetStream(device->cudnn, device->stream)) &&
           CUBLAS(cublasCreate(&device->cublas)) && CUBLAS(cublasSetStream(device->cublas, device->stream)) &&
           CUBLAS(cublasSetMathMode(device->cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)) &&
           grow_buffer(device, workspace, (size_t)(gpu->major >= 9 ? 32 : 4) * MIB) &&
           CUBLAS(cublasSetWorkspace(device->cublas, workspace->data, workspace->bytes));
}

static bool describe(Device *device, const struct cudaDeviceProp *gpu, DeviceInfo *info) {
    size_t available = 0, total = 0, cudnn = cudnnGetVersion();
    int cublas = 0;
    if (!CUDA(cudaMemGetInfo(&available, &total)) || !CUBLAS(cublasGetVersion(device->cublas, &cublas)))
        return false;
    if (available <= KERNEL_RESERVE)
        return fail("the %s has only %zu of its %zu MiB free; another process is using it", gpu->name, available / MIB,
                    total / MIB);
    (void)snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, gpu->name);
    (void)snprintf(info->libraries, sizeof info->libraries, "CUDA %d.%d, cuDNN %zu.%zu.%zu, cuBLAS %d.%d, sm_%d, %s",
                   CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, cudnn / 10000, cudnn % 10000 / 100, cudnn % 100,
                   cublas / 10000, cublas % 10000 / 100, capability_of(gpu),
                   device->mixed ? "mixed precision" : "fp32");
    memcpy(info->uuid, gpu->uuid.bytes, sizeof info->uuid);
    info->asynchronous = true;
    info->library_bytes = (size_t)1536 * MIB;
    info->has_nccl = true;
    info->free_memory = available - KERNEL_RESERVE;
    // cuDNN's fast kernels need packed tensors, so there are no slices.
    info->rules =
        device->mixed ? (TensorRules){ELEMENT_F16, PACK, false, false} : (TensorRules){ELEMENT_F32, 1, false, false};
    device->workspace_limit = info->free_memory / 8;
    return true;
}

static bool start(Device *device, const DeviceRequest *request, DeviceInfo *info) {
    struct cudaDeviceProp gpu;
    load_cudnn_parts();
    if (!count_gpus(&info->device_count))
        return false;
    int index = request->wraps ? request->index % info->device_count : request->index;
    if (index < 0 || index >= info->device_count)
        return fail("there is no cuda:%d: the visible devices are numbered from 0 to %d", index,
                    info->device_count - 1);
    if (!CUDA(cudaGetDeviceProperties(&gpu, index)))
        return false;
    device->index = index;
    device->processors = gpu.multiProcessorCount;
    device->mixed =
        request->precision == PRECISION_AUTO ? has_tensor_cores(&gpu) : request->precision == PRECISION_MIXED;
    if (!create_queues(device, index) || !probe(device, &gpu) || !check_cudnn(&gpu) ||
        !create_libraries(device, &gpu) || !describe(device, &gpu, info))
        return false;
    if (device->mixed && !has_tensor_cores(&gpu))
        device->host->warn("the %s has no tensor cores: mixed precision is slow on it, and may give NaN", gpu.name);
    device->nvml = open_nvml(index);
    return true;
}

Device *open_device(const DeviceRequest *request, DeviceInfo *info) {
    error_host = request->host;
    *info = (DeviceInfo){0};
    Device *device = calloc(1, sizeof *device);
    if (!device) {
        error_set("out of memory");
        return NULL;
    }
    device->host = request->host;
    if (start(device, request, info))
        return device;
    close_device(device);
    return NULL;
}

static void destroy_event(cudaEvent_t event) {
    if (event)
        (void)cudaEventDestroy(event);
}

static void free_buffers(Device *device) {
    const Buffer *buffers[] = {&device->arena,     &device->filters, &device->readback, &device->cublas_workspace,
                               &device->workspace, &device->scratch};
    for (int i = 0; i < COUNT_OF(buffers); i++)
        (void)cudaFree(buffers[i]->data);
    for (int state = 0; state < STATE_COUNT; state++)
        (void)cudaFree(device->state[state].data);
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        (void)cudaFree(device->slots[slot].uploaded.data);
        (void)cudaFreeHost(device->slots[slot].pinned.data);
    }
    (void)cudaFree(device->control);
    (void)cudaFreeHost(device->losses);
}

// Failures are ignored here: after a CUDA error every call fails, and the first error is the one to report.
void close_device(Device *device) {
    if (device && device->stream) {
        (void)cudaSetDevice(device->index);
        (void)cudaDeviceSynchronize();
        close_nvml(device->nvml);
        release_convolutions(device);
        if (device->cudnn)
            (void)cudnnDestroy(device->cudnn);
        if (device->cublas)
            (void)cublasDestroy(device->cublas);
        free_buffers(device);
        for (int slot = 0; slot < SLOT_COUNT; slot++)
            for (int mark = 0; mark < MARK_COUNT; mark++)
                destroy_event(device->slots[slot].marks[mark]);
        for (int step = 0; step < STEP_COUNT; step++) {
            destroy_event(device->steps[step].began);
            destroy_event(device->steps[step].done);
        }
        destroy_event(device->idle);
        destroy_event(device->handover);
        if (device->exchange_stream)
            (void)cudaStreamDestroy(device->exchange_stream);
        if (device->upload_stream)
            (void)cudaStreamDestroy(device->upload_stream);
        (void)cudaStreamDestroy(device->stream);
    }
    free(device);
}
