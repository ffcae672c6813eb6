#include "backends/cpu/kernels/gemm.h"

#if CALLS_BLAS

void gemm(const Product *product, size_t panel_stride, Lookahead *ahead) {
    (void)ahead;
    int width = panel_stride == PANEL && product->b_stride >= (size_t)product->n ? product->n : PANEL;
    for (int column = 0; column < product->n; column += width) {
        Product part = *product;
        part.n = MIN(width, product->n - column);
        part.b += (size_t)(column / PANEL) * panel_stride;
        part.c += column;
        blas_multiply(&part);
    }
}

#else

// OpenBLAS packs both operands on every call, which halves its speed at the sizes of a cache-sized tile. This reads
// them where they lie.
enum { PANEL_VECTORS = PANEL / LANES, DEPTH_BLOCK = LANES == 8 ? 256 : 128 };

// `rows`, `vectors` and `transposed` are constants in each copy, which keeps the sums in registers.
INLINE void multiply_block(const Product *block, const float *a, float *c, int rows, int vectors, bool transposed,
                           Lookahead *ahead) {
    size_t a_stride = block->a_stride, b_stride = block->b_stride, c_stride = block->c_stride;
    const float *b = block->b;
    // Only AVX-512's widest block has a load to spare at each step. A transposed product's operands are the task's own.
    bool fetches = LANES == 16 && vectors == 4 && !transposed;
    const float *operand = fetches ? lookahead_take_operand(ahead, block->k, b) : NULL;
    Vector sums[GEMM_ROWS][PANEL_VECTORS];
    UNROLLED_FOR (int i = 0; i < rows; i++) {
        __builtin_prefetch(c + i * c_stride, 1);
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sums[i][j] = splat(0);
    }
    for (int left = block->k; left > 0; left -= PAUSE_DEPTH) {
        lookahead_fetch(ahead);
#pragma GCC unroll 4
        for (int k = MIN(left, PAUSE_DEPTH); k > 0; k--) {
            if (fetches)
                __builtin_prefetch(operand, 0, 2), operand += LINE_FLOATS;
            Vector columns[PANEL_VECTORS];
            UNROLLED_FOR (int j = 0; j < vectors; j++)
                columns[j] = load(b + j * LANES);
            UNROLLED_FOR (int i = 0; i < rows; i++) {
                Vector value = splat(transposed ? a[i] : a[i * a_stride]);
                UNROLLED_FOR (int j = 0; j < vectors; j++)
                    sums[i][j] += value * columns[j];
            }
            a += transposed ? a_stride : 1;
            b += b_stride;
        }
    }
    int last_count = block->n - (vectors - 1) * LANES;
    bool add = block->add;
    UNROLLED_FOR (int i = 0; i < rows; i++) {
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            store_or_add(c + j * LANES, sums[i][j], j + 1 < vectors ? LANES : last_count, add);
        ADVANCE(c, c_stride);
    }
}

// The last rows are divided evenly, as 13 into 5 + 4 + 4: a block of few rows would wait on each multiplication.
INLINE void multiply_panel(const Product *panel, int vectors, bool transposed, Lookahead *ahead) {
    const float *a = panel->a;
    float *c = panel->c;
    for (int left = panel->m, rows; left > 0; left -= rows) {
        rows = left >= 4 * GEMM_ROWS ? GEMM_ROWS : divide_up(left, divide_up(left, GEMM_ROWS));
        switch (rows) {
        case 6: multiply_block(panel, a, c, 6, vectors, transposed, ahead); break;
        case 5: multiply_block(panel, a, c, 5, vectors, transposed, ahead); break;
        case 4: multiply_block(panel, a, c, 4, vectors, transposed, ahead); break;
        case 3: multiply_block(panel, a, c, 3, vectors, transposed, ahead); break;
        default: rows = 1, multiply_block(panel, a, c, 1, vectors, transposed, ahead); break;
        }
        a += (size_t)rows * (transposed ? 1 : panel->a_stride);
        c += (size_t)rows * panel->c_stride;
    }
}

INLINE void multiply_any_panel(const Product *panel, bool transposed, Lookahead *ahead) {
    if (PANEL_VECTORS == 4 && panel->n > 3 * LANES)
        multiply_panel(panel, PANEL_VECTORS, transposed, ahead);
    else if (PANEL_VECTORS == 4 && panel->n > 2 * LANES)
        multiply_panel(panel, PANEL_VECTORS - 1, transposed, ahead);
    else if (panel->n > LANES)
        multiply_panel(panel, 2, transposed, ahead);
    else
        multiply_panel(panel, 1, transposed, ahead);
}

// A stretch of one panel of b stays in the first-level cache while the rows of a pass over it.
void gemm(const Product *product, size_t panel_stride, Lookahead *ahead) {
    Blocks depths = blocks_of(product->k, DEPTH_BLOCK, PAUSE_DEPTH);
    Product panel = *product;
    bool packed_panels = panel_stride != PANEL && product->n > PANEL;
    for (int block = 0; block < depths.count; block++, panel.add = true) {
        Range depth = block_at(depths, block);
        panel.k = depth.count;
        panel.a = product->a + (size_t)depth.first * (product->transpose_a ? product->a_stride : 1);
        panel.b = product->b + (size_t)depth.first * product->b_stride;
        for (int column = 0; column < product->n; column += PANEL, panel.b += panel_stride) {
            panel.n = MIN(PANEL, product->n - column);
            panel.c = product->c + column;
            if (packed_panels) {
                const float *next_depth = product->b + (size_t)depth.end * PANEL;
                lookahead_operand(ahead, column + PANEL < product->n ? panel.b + panel_stride : next_depth,
                                  (size_t)panel.k * PANEL);
            }
            if (product->transpose_a)
                multiply_any_panel(&panel, true, ahead);
            else
                multiply_any_panel(&panel, false, ahead);
        }
    }
}

#endif

void transpose(float *to, size_t to_stride, const float *from, size_t from_stride, int rows, int columns) {
    size_t whole_rows = (size_t)rows / 8 * 8, whole_columns = (size_t)columns / 8 * 8;
    for (size_t i = 0; i < whole_rows; i += 8)
        for (size_t j = 0; j < whole_columns; j += 8)
            transpose_8x8(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
    for (size_t i = 0; i < (size_t)rows; i++)
        for (size_t j = i < whole_rows ? whole_columns : 0; j < (size_t)columns; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
}
