// Prints the most that one core does, for floor.py: GFLOP/s of multiply-adds in registers, then GB/s to and from
// memory.
#include "base/clock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __AVX512F__
enum { VECTOR_BYTES = 64 };
#else
enum { VECTOR_BYTES = 32 };
#endif
typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

// Enough chains to hide the latency of two pipes, and a stream far larger than any cache.
enum { CHAINS = 12, TURNS = 5000000, STREAM_VECTORS = (256 << 20) / VECTOR_BYTES, ROUNDS = 15 };

static volatile float unknown = 0.5f; // The compiler can neither fold what starts here nor drop what ends here.

static double multiply_adds_per_second(void) {
    Vector factor = (Vector){0} + unknown, chains[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        chains[i] = factor + (float)i;
    double start = clock_seconds();
    for (int turn = 0; turn < TURNS; turn++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++)
        unknown = chains[i][0] / 2;
    return (double)TURNS * CHAINS * VECTOR_BYTES / sizeof(float) / (clock_seconds() - start);
}

// Two reads and a write, as a layer's passes have.
static double bytes_per_second(Vector *to, const Vector *from) {
    double start = clock_seconds();
    for (int i = 0; i < STREAM_VECTORS; i++)
        to[i] += from[i];
    unknown = to[STREAM_VECTORS - 1][0];
    return 3.0 * STREAM_VECTORS * VECTOR_BYTES / (clock_seconds() - start);
}

int main(void) {
    Vector *streams = aligned_alloc(VECTOR_BYTES, 2 * sizeof *streams * STREAM_VECTORS);
    if (!streams) {
        perror("ceilings");
        return 1;
    }
    for (int i = 0; i < 2 * STREAM_VECTORS; i++)
        streams[i] = (Vector){0} + unknown;
    double peak = 0, bandwidth = 0;
    for (int round = 0; round < ROUNDS; round++) {
        peak = fmax(peak, 2 * multiply_adds_per_second());
        bandwidth = fmax(bandwidth, bytes_per_second(streams, streams + STREAM_VECTORS));
    }
    free(streams);
    return printf("%.1f %.1f\n", peak / 1e9, bandwidth / 1e9) < 0;
}
