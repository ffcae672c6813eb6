#include "backends/cpu/kernels/gemm.h"

#if CALLS_BLAS

void gemm_and_end(const Product *product, size_t panel_stride, const Ending *ending, size_t vector_stride,
                  Lookahead *ahead) {
    (void)ending, (void)vector_stride, (void)ahead;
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
enum { PANEL_VECTORS = PANEL / LANES, MOST_VECTORS = MAX(PANEL_VECTORS, 3), DEPTH_BLOCK = LANES == 8 ? 256 : 128 };

typedef enum { PLAIN, TRANSPOSED, ENDING } Form;

// Some columns and a stretch of the depth.
typedef struct {
    Product product;
    const Ending *ending;
    int column;
    size_t vector_stride;
} Panel;

// `rows`, `vectors` and `form` are constants in each copy, which keeps the sums in registers.
INLINE void multiply_block(const Panel *panel, const float *a, float *c, int rows, int vectors, Form form,
                           Lookahead *ahead) {
    const Product *block = &panel->product;
    const bool transposed = form == TRANSPOSED;
    const size_t vector_stride = form == ENDING ? panel->vector_stride : LANES;
    size_t a_stride = block->a_stride, b_stride = block->b_stride, c_stride = block->c_stride;
    const float *b = block->b;
    // Only AVX-512's widest block has a load to spare at each step. A transposed product's operands are the task's own.
    bool fetches = LANES == 16 && vectors == 4 && !transposed;
    const float *operand = fetches ? lookahead_take_operand(ahead, block->k, b) : NULL;
    Vector sums[GEMM_ROWS][MOST_VECTORS];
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
            Vector columns[MOST_VECTORS];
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
    if (block->add) {
        const float *earlier = c;
        UNROLLED_FOR (int i = 0; i < rows; i++) {
            UNROLLED_FOR (int j = 0; j < vectors; j++)
                sums[i][j] += load(earlier + j * vector_stride);
            ADVANCE(earlier, c_stride);
        }
    }
    UNROLLED_FOR (int j = 0; j < vectors; j++)
        if (form == ENDING)
            end_pixels(panel->ending, panel->column + j * LANES, j + 1 < vectors ? LANES : last_count, &sums[0][j],
                       rows, MOST_VECTORS);
    UNROLLED_FOR (int i = 0; i < rows; i++) {
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            store_part(c + j * vector_stride, sums[i][j], j + 1 < vectors ? LANES : last_count);
        ADVANCE(c, c_stride);
    }
}

// The rows are divided evenly, as 13 into 5 + 4 + 4: a block of few rows would wait on each multiplication.
INLINE void multiply_panel(const Panel *panel, int vectors, Form form, Lookahead *ahead) {
    const float *a = panel->product.a;
    float *c = panel->product.c;
    const size_t a_stride = form == TRANSPOSED ? 1 : panel->product.a_stride, c_stride = panel->product.c_stride;
    const int most_rows = MIN(GEMM_ROWS, GEMM_ROWS * PANEL_VECTORS / vectors);
    int blocks = divide_up(panel->product.m, most_rows), left = panel->product.m;
    UNROLLED_FOR (int rows = most_rows; rows > 0; rows--)
        for (; left > (rows - 1) * blocks; left -= rows, blocks--, a += rows * a_stride, c += rows * c_stride)
            multiply_block(panel, a, c, rows, vectors, form, ahead);
}

INLINE void multiply_any_panel(const Panel *panel, Form form, Lookahead *ahead) {
    int columns = panel->product.n;
    if (PANEL_VECTORS == 4 && columns > 3 * LANES)
        multiply_panel(panel, PANEL_VECTORS, form, ahead);
    else if (columns > 2 * LANES)
        multiply_panel(panel, 3, form, ahead);
    else if (columns > LANES)
        multiply_panel(panel, 2, form, ahead);
    else
        multiply_panel(panel, 1, form, ahead);
}

static __attribute__((noinline)) void plain_panel(const Panel *panel, Lookahead *ahead) {
    multiply_any_panel(panel, PLAIN, ahead);
}

static __attribute__((noinline)) void transposed_panel(const Panel *panel, Lookahead *ahead) {
    multiply_any_panel(panel, TRANSPOSED, ahead);
}

static __attribute__((noinline)) void ending_panel(const Panel *panel, Lookahead *ahead) {
    multiply_any_panel(panel, ENDING, ahead);
}

// A stretch of one panel of b stays in the first-level cache while the rows of a pass over it.
void gemm_and_end(const Product *product, size_t panel_stride, const Ending *ending, size_t vector_stride,
                  Lookahead *ahead) {
    Blocks depths = blocks_of(product->k, DEPTH_BLOCK, PAUSE_DEPTH);
    Panel panel = {*product, ending, 0, vector_stride};
    Product *part = &panel.product;
    bool packed_panels = panel_stride != PANEL && product->n > PANEL;
    for (int block = 0; block < depths.count; block++, part->add = true) {
        Range depth = block_at(depths, block);
        part->k = depth.count;
        part->a = product->a + (size_t)depth.first * (product->transpose_a ? product->a_stride : 1);
        part->b = product->b + (size_t)depth.first * product->b_stride;
        for (panel.column = 0; panel.column < product->n; panel.column += part->n, part->b += panel_stride) {
            // A lone vector would wait for its loads, so it joins the two before it.
            int left = product->n - panel.column;
            part->n = !packed_panels && left <= 3 * LANES ? left : MIN(PANEL, left);
            part->c = product->c + panel.column / LANES * vector_stride;
            if (packed_panels) {
                const float *next_depth = product->b + (size_t)depth.end * PANEL;
                lookahead_operand(ahead, panel.column + PANEL < product->n ? part->b + panel_stride : next_depth,
                                  (size_t)part->k * PANEL);
            }
            if (product->transpose_a)
                transposed_panel(&panel, ahead);
            else if (ending->kind != ENDS_LATER && depth.end == product->k)
                ending_panel(&panel, ahead);
            else
                plain_panel(&panel, ahead);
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
