// Pixels and operands that a task will soon touch, to be fetched a few lines at a time while it multiplies. A transform
// or a gather that starts cold spends longer waiting for memory than working.
#pragma once

#include "backends/cpu/kernels/vector.h"

enum { LINE_FLOATS = 16, MOST_SPANS = 64 };
// For a pass that reads in order. The hardware starts afresh at each page, and then stalls.
enum { FLOATS_AHEAD = 768 };

// `rows` runs of `floats`, `stride` apart.
typedef struct {
    const float *start;
    int rows, floats;
    size_t stride;
} Span;

// Empty after lookahead_reset(). It is only a hint, and changes no result.
typedef struct {
    int count, current;
    const float *next, *end; // what is left of a row that has been started
    int pace;                // lines to fetch at each of a product's pauses
    Span spans[MOST_SPANS];
    const float *operand; // of the next product, where that is too large for a core's own caches
    int operand_lines;
} Lookahead;

INLINE void lookahead_reset(Lookahead *ahead) {
    ahead->count = ahead->current = ahead->pace = ahead->operand_lines = 0;
    ahead->next = ahead->end = NULL;
}

static inline void lookahead_add_span(Lookahead *ahead, Span span) {
    if ((size_t)span.floats + LINE_FLOATS > span.stride)
        span = (Span){span.start, 1, (span.rows - 1) * (int)span.stride + span.floats, 0};
    if (span.rows > 0 && span.floats > 0 && ahead->count < MOST_SPANS)
        ahead->spans[ahead->count++] = span;
}

static inline void lookahead_add(Lookahead *ahead, const Map *map, int first_pixel, int pixels, Range channels) {
    if (pixels > 0)
        lookahead_add_span(ahead,
                           (Span){pixel(map, first_pixel) + channels.first, pixels, channels.count, map->stride});
}

INLINE void lookahead_operand(Lookahead *ahead, const float *start, size_t floats) {
    ahead->operand = start, ahead->operand_lines = (int)(floats / LINE_FLOATS);
}

// Where the operand's next `lines` start, or `spent` once it has no more.
INLINE const float *lookahead_take_operand(Lookahead *ahead, int lines, const float *spent) {
    if (ahead->operand_lines <= 0)
        return spent;
    const float *start = ahead->operand;
    ahead->operand += (size_t)lines * LINE_FLOATS, ahead->operand_lines -= lines;
    return start;
}

// Spreads all of it evenly over this many pauses.
static inline void lookahead_spread(Lookahead *ahead, int pauses) {
    int lines = 0;
    for (const Span *span = ahead->spans; span < ahead->spans + ahead->count; span++)
        lines += span->rows * divide_up(span->floats, LINE_FLOATS);
    ahead->pace = divide_up(lines, MAX(pauses, 1));
}

INLINE void lookahead_fetch(Lookahead *ahead) {
    const float *next = ahead->next;
    for (int lines = ahead->pace; lines > 0; lines--, next += LINE_FLOATS) {
        if (__builtin_expect(next >= ahead->end, 0)) {
            if (ahead->current == ahead->count) {
                ahead->pace = 0;
                break;
            }
            Span *span = &ahead->spans[ahead->current];
            next = span->start, ahead->end = next + span->floats;
            span->start += span->stride;
            ahead->current += --span->rows == 0;
        }
        __builtin_prefetch(next, 0, 2);
    }
    ahead->next = next;
}
