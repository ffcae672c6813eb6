// Included before each kernel source, it lets an ordinary C++ compiler build that source, unchanged, for the CPU.
#ifndef TESTS_CUDA_EMULATION_H
#define TESTS_CUDA_EMULATION_H

#define __global__
#define __shared__ static // Blocks run one at a time.
#define __launch_bounds__(...)

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <functional>
#include <tuple>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

void __syncthreads();

#define rsqrtf(x) (1 / sqrtf(x))

static inline void atomicAdd(double *sum, double value) {
    *sum += value;
}

static inline void atomicMin(unsigned long long *least, unsigned long long value) {
    *least = value < *least ? value : *least;
}

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, size_t argument_bytes, std::function<void()> thread);
void require_device_memory(const void *start, size_t bytes, const char *what);

template <typename Value> static void check_argument(const Value &) {
}

template <typename Value> static void check_argument(Value *const &pointer) {
    require_device_memory(pointer, sizeof(Value), "a kernel's argument");
}

// Arguments are copied at the launch, so a graph freezes them as a real one does.
template <typename... Parameters, typename... Arguments>
static cudaError_t emulated_launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                                   Arguments... arguments) {
    std::tuple<Parameters...> frozen(arguments...);
    (check_argument(arguments), ...);
    return queue_kernel(*config, sizeof frozen, [kernel, frozen] { std::apply(kernel, frozen); });
}

#define cudaLaunchKernelEx emulated_launch

#endif
