// Matrix products inside a task.
#pragma once

#include "backends/cpu/blas.h"
#include "backends/cpu/kernels/ending.h"
#include "backends/cpu/kernels/lookahead.h"

#define gemm_and_end ISA_NAME(gemm_and_end)
#define transpose ISA_NAME(transpose)

// The block of c that stays in registers: 12 of AVX2's 16, or 24 of the 32 that AVX-512 and NEON have. The portable
// build calls OpenBLAS.
enum { GEMM_ROWS = 6, PANEL = LANES == 8 || NEON ? 16 : 64 };

// A block pauses to fetch ahead after this many steps of its depth. Rarer pauses would ask for more lines at once than
// a core can wait for.
enum { PAUSE_DEPTH = LANES == 8 ? 32 : 16 };

static inline int gemm_pauses(int m, int n, int k) {
    return divide_up(m, GEMM_ROWS) * divide_up(n, PANEL) * divide_up(k, PAUSE_DEPTH);
}

// Rows that are a multiple of 128 bytes apart would crowd a few sets of the cache.
static inline size_t tile_stride(int floats) {
    return round_up((size_t)floats, 32) + (floats > 16 ? 16 : -16);
}

// `b` is never transposed, and comes in panels of PANEL columns, `panel_stride` apart: PANEL for a plain matrix.
// An ending that is not for later needs an `a` that is not transposed. With such an ending and a depth of at most 128,
// `vector_stride`, from one vector of a row of `c` to the next, may be other than LANES.
void gemm_and_end(const Product *product, size_t panel_stride, const Ending *ending, size_t vector_stride,
                  Lookahead *ahead);

static inline void gemm(const Product *product, size_t panel_stride, Lookahead *ahead) {
    gemm_and_end(product, panel_stride, &(Ending){.kind = ENDS_LATER}, LANES, ahead);
}

// to[j][i] = from[i][j]
void transpose(float *to, size_t to_stride, const float *from, size_t from_stride, int rows, int columns);
