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

static bool forward_connected(Device *device, Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    const FilterLayout *layout = &program->nodes[index].layout;
    Matrix in = {view_of(device, &node->in[0].value).data, layout->channels, CUBLAS_OP_N};
    Matrix weights = {working_filter(device, layout), layout->channels, CUBLAS_OP_T};
    return multiply(device, in, weights, view_of(device, &node->raw).data, node->raw.n, layout->padded_filters,
                    layout->channels, false);
}

static bool backward_connected(Device *device, Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    const FilterLayout *layout = &program->nodes[index].layout;
    int images = node->raw.n, inputs = layout->channels, outputs = layout->padded_filters;
    const void *raw_delta = view_of(device, &node->raw).data;
    if (node->learns) {
        Matrix by_output = {raw_delta, outputs, CUBLAS_OP_T};
        Matrix in = {view_of(device, &node->in[0].value).data, inputs, CUBLAS_OP_N};
        if (!multiply(device, by_output, in, device->scratch.data, outputs, inputs, images, false) ||
            !gather_weight_deltas(device, layout))
            return false;
    }
    Matrix by_image = {raw_delta, outputs, CUBLAS_OP_N};
    Matrix weights = {working_filter(device, layout), inputs, CUBLAS_OP_N};
    void *in_delta = view_of(device, &node->in[0].delta).data;
    return !in_delta || multiply(device, by_image, weights, in_delta, images, inputs, outputs, node->in[0].add);
}

static size_t scratch_bytes(const Node *node) {
    FilterLayout layout = filter_layout(node);
    return node->learns ? filter_bytes(&layout, node->raw.element) : 0;
}

const OpKernels connected_kernels[] = {{OP_CONNECTED, forward_connected, backward_connected, scratch_bytes}, {0}};
