// Matrix products inside a task.
#pragma once

#include "backends/cpu/blas.h"
#include "backends/cpu/kernels/lookahead.h"

#define gemm ISA_NAME(gemm)
#define transpose ISA_NAME(transpose)

// The block of c that stays in registers: 12 of AVX2's 16, or 24 of AVX-512's 32. The portable build calls OpenBLAS.
enum { GEMM_ROWS = 6, PANEL = LANES == 8 ? 16 : 64 };

// Rows that are a multiple of 128 bytes apart would crowd a few sets of the cache.
static inline size_t tile_stride(int floats) {
    return round_up((size_t)floats, 32) + (floats > 16 ? 16 : -16);
}

// `b` is never transposed, and comes in panels of PANEL columns, `panel_stride` apart: PANEL for a plain matrix.
void gemm(const Product *product, size_t panel_stride, Lookahead *ahead);

// to[j][i] = from[i][j]
void transpose(float *to, size_t to_stride, const float *from, size_t from_stride, int rows, int columns);
