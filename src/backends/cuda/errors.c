// Turns the statuses of NVIDIA's libraries into errors.
#include "backends/cuda/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The plug-in links nothing of the program, so it defines the two functions behind fail() itself.
const Host *error_host;
static char last_error[1024];

void error_set(const char *format, ...) {
    char text[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, sizeof text);
    error_host->set_error("%s", text);
}

const char *error_message(void) {
    return last_error;
}

static int name_length(const char *call) {
    return (int)strcspn(call, "(");
}

bool cuda_succeeded(cudaError_t status, const char *call) {
    return status == cudaSuccess ||
           fail("CUDA error %d in %.*s: %s", (int)status, name_length(call), call, cudaGetErrorString(status));
}

bool cudnn_succeeded(cudnnStatus_t status, const char *call) {
    if (status == CUDNN_STATUS_SUCCESS)
        return true;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return fail("cuDNN error in %.*s: %s %s", name_length(call), call, cudnnGetErrorString(status), detail);
}

bool cublas_succeeded(cublasStatus_t status, const char *call) {
    return status == CUBLAS_STATUS_SUCCESS ||
           fail("cuBLAS error in %.*s: %s", name_length(call), call, cublasGetStatusString(status));
}
