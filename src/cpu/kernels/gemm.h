// Matrix products inside a task, and the sums that several tasks share.
#ifndef CPU_KERNELS_GEMM_H
#define CPU_KERNELS_GEMM_H

#include "cpu/blas.h"
#include "cpu/kernels/lookahead.h"

#define gemm ISA_NAME(gemm)
#define transpose ISA_NAME(transpose)
#define add_partials ISA_NAME(add_partials)

// The block of c that stays in registers: 12 of AVX2's 16, or 24 of AVX-512's 32. The portable build calls OpenBLAS.
enum { GEMM_ROWS = 6, PANEL = LANES == 8 ? 16 : 64 };

// `b` is never transposed, and comes in panels of PANEL columns, `panel_stride` apart: PANEL for a plain matrix.
void gemm(const Product *product, size_t panel_stride, Lookahead *ahead);

// to[j][i] = from[i][j]
void transpose(float *to, size_t to_stride, const float *from, size_t from_stride, int rows, int columns);

// A sum whose terms are cut among tasks. Each part is a whole array of `count` floats, and they are added in order.
typedef struct {
    float *total;
    bool add; // to what `total` holds
    size_t count;
    int part_count;
    float *parts;
} Partials;

// A lone part is written straight into the total.
static inline Partials take_partials(Workspace *workspace, float *total, bool add, size_t count, int part_count) {
    return (Partials){total, add, count, part_count,
                      part_count > 1 ? take_shared(workspace, part_count * count) : NULL};
}

static inline float *partial_at(const Partials *partials, int part) {
    return partials->part_count > 1 ? partials->parts + (size_t)part * partials->count : partials->total;
}

// Whether a task adds to its part, in place of storing it.
static inline bool partial_adds(const Partials *partials) {
    return partials->part_count == 1 && partials->add;
}

void add_partials(Workspace *workspace, Partials *partials);

#endif
