// Doubles of the cuDNN and cuBLAS calls that need a handle. Descriptors are the real library's, and are read back here.
#include "cuda/doubles.h"

#include <dlfcn.h>
#include <string>
#include <cublas_v2.h>
#include <cudnn.h>
#include <string.h>
#include <vector>

struct cudnnContext {
    cudaStream_t stream;
};

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
};

namespace {

typedef std::vector<float> Floats;

struct Array {
    const void *data;
    size_t count;
    bool halves;

    size_t bytes() const {
        return count * (halves ? 2 : 4);
    }
    float get(size_t i) const {
        return halves ? __half2float(((const __half *)data)[i]) : ((const float *)data)[i];
    }
    Floats read() const {
        Floats values(count);
        for (size_t i = 0; i < count; i++)
            values[i] = get(i);
        return values;
    }
    // With a beta of 0 the old value is not read.
    void blend(size_t i, float alpha, float value, float beta) const {
        value = beta == 0 ? alpha * value : alpha * value + beta * get(i);
        if (halves)
            ((__half *)data)[i] = __float2half_rn(value);
        else
            ((float *)data)[i] = value;
    }
    void check(const char *what) const {
        require_device_memory(data, bytes(), what);
        REQUIRE((uintptr_t)data % 16 == 0, "%s is not aligned to 16 bytes", what);
    }
    bool overlaps(const Array &other) const {
        const char *mine = (const char *)data, *theirs = (const char *)other.data;
        return mine < theirs + other.bytes() && theirs < mine + bytes();
    }
};

enum Operand { INPUT, FILTER, OUTPUT };

struct Sides {
    int n, c, h, w;
};

struct Problem {
    bool fits; // The output is of the size that cuDNN computes.
    Sides in, filter, out;
    int pad_y, pad_x, stride_y, stride_x, dilation_y, dilation_x, groups;
    cudnnMathType_t math;
    Array arrays[3];
    Operand result;
};

void real(cudnnStatus_t status) {
    REQUIRE(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses the descriptors: %s", cudnnGetErrorString(status));
}

Array array_of(const void *data, Sides sides, cudnnDataType_t type) {
    REQUIRE(type == CUDNN_DATA_HALF || type == CUDNN_DATA_FLOAT, "an unexpected element type");
    return Array{data, (size_t)sides.n * sides.c * sides.h * sides.w, type == CUDNN_DATA_HALF};
}

Array read_tensor(cudnnTensorDescriptor_t descriptor, const void *data, Sides *sides) {
    cudnnDataType_t type;
    Sides step;
    real(cudnnGetTensor4dDescriptor(descriptor, &type, &sides->n, &sides->c, &sides->h, &sides->w, &step.n, &step.c,
                                    &step.h, &step.w));
    REQUIRE(step.c == 1 && step.w == sides->c && step.h == sides->w * step.w && step.n == sides->h * step.h,
            "a tensor is not packed NHWC");
    return array_of(data, *sides, type);
}

Problem read_problem(Operand result, cudnnTensorDescriptor_t input, const void *x, cudnnFilterDescriptor_t filter,
                     const void *w, cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t output,
                     const void *y) {
    Problem p;
    cudnnDataType_t type, compute;
    cudnnTensorFormat_t format;
    cudnnConvolutionMode_t mode;
    Sides expected;
    real(cudnnGetFilter4dDescriptor(filter, &type, &format, &p.filter.n, &p.filter.c, &p.filter.h, &p.filter.w));
    real(cudnnGetConvolution2dDescriptor(window, &p.pad_y, &p.pad_x, &p.stride_y, &p.stride_x, &p.dilation_y,
                                         &p.dilation_x, &mode, &compute));
    real(cudnnGetConvolutionGroupCount(window, &p.groups));
    real(cudnnGetConvolutionMathType(window, &p.math));
    real(cudnnGetConvolution2dForwardOutputDim(window, input, filter, &expected.n, &expected.c, &expected.h,
                                               &expected.w));
    p.result = result;
    p.arrays[INPUT] = read_tensor(input, x, &p.in);
    p.arrays[FILTER] = array_of(w, p.filter, type);
    p.arrays[OUTPUT] = read_tensor(output, y, &p.out);
    p.fits = memcmp(&expected, &p.out, sizeof expected) == 0;
    REQUIRE(format == CUDNN_TENSOR_NHWC && mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT,
            "a convolution is not an NHWC cross-correlation summed in fp32");
    REQUIRE(p.in.c == p.filter.c * p.groups && p.out.c % p.groups == 0, "the groups do not divide the channels");
    for (const Array &array : p.arrays) {
        array.check("an operand of a convolution");
        REQUIRE(array.halves == p.arrays[INPUT].halves, "a convolution mixes element types");
        REQUIRE(&array == &p.arrays[result] || !array.overlaps(p.arrays[result]), "a result overlaps an operand");
    }
    REQUIRE(p.arrays[INPUT].halves || p.math == CUDNN_FMA_MATH, "an fp32 convolution may use TF32");
    return p;
}

// One tap of one output pixel, for every filter.
void convolve_tap(const Problem &p, float *in, float *filter, float *out) {
    int depth = p.filter.c, per_group = p.out.c / p.groups;
    for (int k = 0; k < p.out.c; k++) {
        float *x = in + k / per_group * depth, *w = filter + (size_t)k * p.filter.h * p.filter.w * depth;
        float *target = p.result == INPUT ? x : w, *source = p.result == INPUT ? w : x, y = out[k];
        if (p.result == OUTPUT) {
#pragma omp simd reduction(+ : y)
            for (int c = 0; c < depth; c++)
                y += x[c] * w[c];
            out[k] = y;
        } else {
#pragma omp simd
            for (int c = 0; c < depth; c++)
                target[c] += y * source[c];
        }
    }
}

void convolve(const Problem &p, float alpha, float beta) {
    Floats values[3];
    for (int i = 0; i < 3; i++)
        values[i] = i == p.result ? Floats(p.arrays[i].count) : p.arrays[i].read();
    for (int pixel = 0; pixel < p.out.n * p.out.h * p.out.w; pixel++)
        for (int tap = 0; tap < p.filter.h * p.filter.w; tap++) {
            int image = pixel / (p.out.h * p.out.w);
            int y = pixel / p.out.w % p.out.h * p.stride_y - p.pad_y + tap / p.filter.w * p.dilation_y;
            int x = pixel % p.out.w * p.stride_x - p.pad_x + tap % p.filter.w * p.dilation_x;
            if (y >= 0 && y < p.in.h && x >= 0 && x < p.in.w)
                convolve_tap(p, &values[INPUT][(size_t)((image * p.in.h + y) * p.in.w + x) * p.in.c],
                             &values[FILTER][(size_t)tap * p.filter.c], &values[OUTPUT][(size_t)pixel * p.out.c]);
        }
    for (size_t i = 0; i < values[p.result].size(); i++)
        p.arrays[p.result].blend(i, alpha, values[p.result][i], beta);
}

// The search ranks one that then refuses to run, one that works, and one that failed.
enum { REFUSING_ALGORITHM = 3, WORKING_ALGORITHM = 1, FAILED_ALGORITHM = 2, WORKSPACE_BYTES = 4096 };

// Tensor cores serve only channels in eights, so the math type that was asked for is not always the one found.
cudnnMathType_t found_math(const Problem &p) {
    return p.arrays[INPUT].halves && p.filter.c % 8 == 0 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
}

cudnnStatus_t queue_convolution(cudnnHandle_t handle, const Problem &p, int algorithm, void *workspace, size_t bytes,
                                const void *alpha, const void *beta) {
    if (algorithm == REFUSING_ALGORITHM || (is_capturing() && setting("EMULATED_NO_CAPTURE", 0)))
        return CUDNN_STATUS_NOT_SUPPORTED;
    REQUIRE(algorithm == WORKING_ALGORITHM, "an algorithm that the search did not offer");
    REQUIRE(!p.arrays[INPUT].halves || p.math == found_math(p), "an algorithm runs without its math type");
    REQUIRE(bytes >= WORKSPACE_BYTES, "the workspace is too small");
    require_device_memory(workspace, bytes, "the workspace");
    auto work = [p, workspace, scale = *(const float *)alpha, kept = *(const float *)beta] {
        memset(workspace, 0xFF, WORKSPACE_BYTES);
        convolve(p, scale, kept);
    };
    return queue_work(handle->stream, work) == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

template <typename Result>
cudnnStatus_t search(cudnnHandle_t handle, const Problem &p, int wanted, int *count, Result *results) {
    if (!p.fits)
        return CUDNN_STATUS_BAD_PARAM;
    REQUIRE(!is_capturing() && wanted >= 3, "a search was asked for wrongly");
    REQUIRE(!p.arrays[INPUT].halves || p.math == CUDNN_TENSOR_OP_MATH, "the search would leave out tensor cores");
    count_call("searches");
    const Array &result = p.arrays[p.result];
    if (queue_work(handle->stream, [result] { memset((void *)result.data, 0xFF, result.bytes()); }) != cudaSuccess)
        return CUDNN_STATUS_EXECUTION_FAILED;
    finish_all_work();
    *count = 0;
    for (int algorithm : {REFUSING_ALGORITHM, WORKING_ALGORITHM, FAILED_ALGORITHM}) {
        Result *found = &results[(*count)++];
        *found = Result{};
        found->algo = (decltype(found->algo))algorithm;
        found->status = algorithm == FAILED_ALGORITHM ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
        found->memory = WORKSPACE_BYTES;
        found->mathType = found_math(p);
    }
    return CUDNN_STATUS_SUCCESS;
}

// A column-major matrix that is `rows` by `columns` after its operation.
Array matrix_of(const void *data, cudaDataType type, cublasOperation_t operation, int rows, int columns, int stride) {
    if (operation != CUBLAS_OP_N)
        std::swap(rows, columns);
    REQUIRE(rows > 0 && columns > 0 && stride >= rows, "a leading dimension of %d for %d rows", stride, rows);
    REQUIRE(type == CUDA_R_16F || type == CUDA_R_32F, "an unexpected element type");
    Array array = {data, (size_t)(columns - 1) * stride + rows, type == CUDA_R_16F};
    array.check("a matrix");
    return array;
}

} // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    count_call("handles");
    for (const char *part : {"engines_precompiled", "engines_runtime_compiled", "heuristic"})
        if (setting("EMULATED_CUDNN_PARTS", 0)) {
            void *library = dlopen((std::string("libcudnn_") + part + ".so.9").c_str(), RTLD_NOW);
            REQUIRE(library && dlsym(library, "emulated_cudnn_part"), "the %s of another cuDNN was mixed in", part);
        }
    *handle = new cudnnContext{};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    delete handle;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t input,
                                      const void *x, cudnnFilterDescriptor_t filter, const void *w,
                                      cudnnConvolutionDescriptor_t window, cudnnConvolutionFwdAlgo_t algorithm,
                                      void *workspace, size_t bytes, const void *beta, cudnnTensorDescriptor_t output,
                                      void *y) {
    return queue_convolution(handle, read_problem(OUTPUT, input, x, filter, w, window, output, y), algorithm, workspace,
                             bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha, cudnnFilterDescriptor_t filter,
                                           const void *w, cudnnTensorDescriptor_t output, const void *dy,
                                           cudnnConvolutionDescriptor_t window, cudnnConvolutionBwdDataAlgo_t algorithm,
                                           void *workspace, size_t bytes, const void *beta,
                                           cudnnTensorDescriptor_t input, void *dx) {
    return queue_convolution(handle, read_problem(INPUT, input, dx, filter, w, window, output, dy), algorithm,
                             workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t input,
                                             const void *x, cudnnTensorDescriptor_t output, const void *dy,
                                             cudnnConvolutionDescriptor_t window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void *workspace, size_t bytes,
                                             const void *beta, cudnnFilterDescriptor_t filter, void *dw) {
    return queue_convolution(handle, read_problem(FILTER, input, x, filter, dw, window, output, dy), algorithm,
                             workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(cudnnHandle_t handle, cudnnTensorDescriptor_t input, const void *x,
                                                     cudnnFilterDescriptor_t filter, const void *w,
                                                     cudnnConvolutionDescriptor_t window,
                                                     cudnnTensorDescriptor_t output, void *y, int wanted, int *count,
                                                     cudnnConvolutionFwdAlgoPerf_t *results, void *, size_t) {
    return search(handle, read_problem(OUTPUT, input, x, filter, w, window, output, y), wanted, count, results);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithmEx(cudnnHandle_t handle, cudnnFilterDescriptor_t filter,
                                                          const void *w, cudnnTensorDescriptor_t output, const void *dy,
                                                          cudnnConvolutionDescriptor_t window,
                                                          cudnnTensorDescriptor_t input, void *dx, int wanted,
                                                          int *count, cudnnConvolutionBwdDataAlgoPerf_t *results,
                                                          void *, size_t) {
    return search(handle, read_problem(INPUT, input, dx, filter, w, window, output, dy), wanted, count, results);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithmEx(cudnnHandle_t handle, cudnnTensorDescriptor_t input,
                                                            const void *x, cudnnTensorDescriptor_t output,
                                                            const void *dy, cudnnConvolutionDescriptor_t window,
                                                            cudnnFilterDescriptor_t filter, void *dw, int wanted,
                                                            int *count, cudnnConvolutionBwdFilterAlgoPerf_t *results,
                                                            void *, size_t) {
    return search(handle, read_problem(FILTER, input, x, filter, dw, window, output, dy), wanted, count, results);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    *handle = cublasContext{stream, false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    require_device_memory(workspace, bytes, "cuBLAS's workspace");
    handle->has_workspace = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
    REQUIRE((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH, "cuBLAS may use TF32");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t, int *version) {
    *version = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t) {
    return "the GPU program failed to execute";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void *alpha, const void *a_data, cudaDataType a_type, int a_stride,
                            const void *b_data, cudaDataType b_type, int b_stride, const void *beta, void *c_data,
                            cudaDataType c_type, int c_stride, cublasComputeType_t compute, cublasGemmAlgo_t) {
    Array a = matrix_of(a_data, a_type, a_operation, m, k, a_stride);
    Array b = matrix_of(b_data, b_type, b_operation, k, n, b_stride);
    Array c = matrix_of(c_data, c_type, CUBLAS_OP_N, m, n, c_stride);
    REQUIRE(a_type == b_type && (a.halves || !c.halves) && compute == CUBLAS_COMPUTE_32F, "a product of these types");
    REQUIRE(!c.overlaps(a) && !c.overlaps(b), "a product overlaps an operand");
    REQUIRE(handle->has_workspace, "cuBLAS would allocate inside a step");
    auto work = [=, scale = *(const float *)alpha, kept = *(const float *)beta] {
        Floats left = a.read(), right = b.read();
        for (size_t column = 0; column < (size_t)n; column++)
            for (size_t row = 0; row < (size_t)m; row++) {
                double sum = 0;
                for (size_t i = 0; i < (size_t)k; i++)
                    sum += left[a_operation == CUBLAS_OP_N ? i * a_stride + row : row * a_stride + i] *
                           right[b_operation == CUBLAS_OP_N ? column * b_stride + i : i * b_stride + column];
                c.blend(column * c_stride + row, scale, (float)sum, kept);
            }
    };
    return queue_work(handle->stream, work) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
