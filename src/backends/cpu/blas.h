// OpenBLAS, held to the thread that calls it. It is loaded at run time, because a linked copy starts its threads before
// main() can say how many it may have.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// c[m][n] = a[m][k] x b[k][n], in row-major order. A transposed operand is stored the other way round.
typedef struct {
    int m, n, k;
    const float *a, *b;
    float *c;
    size_t a_stride, b_stride, c_stride;
    bool transpose_a, transpose_b;
    bool add; // to c
} Product;

bool blas_load(void);
// Makes sure that this many workers can call it, or else lets fewer do so at a time.
bool blas_expect_callers(int workers);
const char *blas_description(void); // "OpenBLAS 0.3.21 (pthread build, Haswell kernels)"

// For tasks.
void blas_multiply(const Product *product);
// The address space that the first caller still needs. Further callers may take `spare` between them, or else take
// turns.
size_t blas_address_bytes(size_t spare);
