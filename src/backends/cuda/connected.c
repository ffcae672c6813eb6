// Connected layers, on cuBLAS. It is column-major, so each row-major matrix is passed as its own transpose.
#include "backends/cuda/device.h"

typedef struct {
    const void *data;
    int stride;
    cublasOperation_t operation;
} Matrix;

// result (rows x columns) = a (rows x depth) times b (depth x columns). Sums are always kept in fp32.
static bool multiply(Device *device, Matrix a, Matrix b, void *result, int rows, int columns, int depth, bool add) {
    const float alpha = 1, beta = add ? 1 : 0;
    cudaDataType type = device->mixed ? CUDA_R_16F : CUDA_R_32F;
    return CUBLAS(cublasGemmEx(device->cublas, b.operation, a.operation, columns, rows, depth, &alpha, b.data, type,
                               b.stride, a.data, type, a.stride, &beta, result, type, columns, CUBLAS_COMPUTE_32F,
                               CUBLAS_GEMM_DEFAULT));
}

static bool forward_connected(const Call *call) {
    const FilterLayout *layout = &call->state->layout;
    Matrix in = {call->views.in[0].data, layout->channels, CUBLAS_OP_N};
    Matrix weights = {working_filter(call->device, layout), layout->channels, CUBLAS_OP_T};
    return multiply(call->device, in, weights, call->views.raw.data, call->node->raw.n, layout->padded_filters,
                    layout->channels, false);
}

static bool backward_connected(const Call *call) {
    const FilterLayout *layout = &call->state->layout;
    int images = call->node->raw.n, inputs = layout->channels, outputs = layout->padded_filters;
    const void *raw_delta = call->views.raw.data;
    if (call->node->learns) {
        Matrix by_output = {raw_delta, outputs, CUBLAS_OP_T};
        Matrix in = {call->views.in[0].data, inputs, CUBLAS_OP_N};
        if (!multiply(call->device, by_output, in, call->device->scratch.data, outputs, inputs, images, false) ||
            !gather_weight_deltas(call->device, layout))
            return false;
    }
    Matrix by_image = {raw_delta, outputs, CUBLAS_OP_N};
    Matrix weights = {working_filter(call->device, layout), inputs, CUBLAS_OP_N};
    void *in_delta = call->views.in_delta[0].data;
    return !in_delta ||
           multiply(call->device, by_image, weights, in_delta, images, inputs, outputs, call->node->in[0].add);
}

static size_t scratch_bytes(const Node *node) {
    FilterLayout layout = filter_layout(node);
    return node->learns ? filter_bytes(&layout, node->raw.element) : 0;
}

const OpKernels connected_kernels[] = {{OP_CONNECTED, forward_connected, backward_connected, scratch_bytes}, {0}};
