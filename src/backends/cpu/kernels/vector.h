// One vector of floats, as wide as the instruction set that this file is being built for. The kernels use the
// compiler's vector types, so that one source serves every width; intrinsics appear only here.
#pragma once

#include "backends/cpu/kernels.h"

#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#ifdef NEON_KERNELS
#include <arm_neon.h>
#define NEON 1
#else
#define NEON 0
#endif

// SIXTEEN_LANES in an AVX2 build lets a machine without AVX-512 test that build's blocking.
#if defined(__AVX512F__) || defined(SIXTEEN_LANES)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define CALLS_BLAS (LANES == 4 && !NEON) // for its matrix products

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef float UnalignedVector __attribute__((vector_size(4 * LANES), aligned(4)));

// A load may pass the end of a pixel's channels, or of an array (see SLACK_FLOATS). Whatever lands in those lanes is
// carried along and never stored.
INLINE Vector load(const float *from) {
    return *(const UnalignedVector *)from;
}

INLINE void store(float *to, Vector value) {
    *(UnalignedVector *)to = value;
}

// An ordinary store first reads its line from memory. Going past the caches saves that, where a vector is a whole line.
// A gain is known only for AMD's CPUs. A task that does it ends with end_bypass().
#ifdef __AVX512F__
#define bypass_pays() __builtin_cpu_is("amd")
#define store_or_bypass(to, value, bypass) ((bypass) ? _mm512_stream_ps(to, value) : store(to, value))
#define end_bypass() _mm_sfence()
#else
#define bypass_pays() false
#define store_or_bypass(to, value, bypass) ((void)(bypass), store(to, value))
#define end_bypass() (void)0
#endif

// Steps a pointer in an unrolled loop. Left to itself the compiler works every address out in advance and keeps them on
// the stack, which costs a load for each.
#define ADVANCE(pointer, floats) __asm__ volatile("" : "=r"(pointer) : "0"((pointer) + (floats)))

// Keeps the compiler from loading a value again for each of its uses.
#if defined(__AVX2__) && !defined(SIXTEEN_LANES)
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#else
#define IN_REGISTER(value) (void)(value)
#endif

INLINE Vector splat(float value) {
    return value - (Vector){0};
}

// Stores the first `count` lanes, or all of them.
INLINE void store_part(float *to, Vector value, int count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif LANES == 8
    __m128 rest = _mm256_castps256_ps128(value); // In pieces, because AVX2's masked store is very slow on AMD.
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(value, 1);
        to += 4;
    }
    if (count & 2) {
        _mm_storel_pi((__m64 *)to, rest);
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1)
        _mm_store_ss(to, rest);
#else
    for (int i = 0; i < count; i++)
        to[i] = value[i];
#endif
}

INLINE void store_or_add(float *to, Vector value, int count, bool add) {
    store_part(to, add ? value + load(to) : value, count);
}

INLINE void copy_or_add(float *to, const float *from, int count, bool add) {
    for (int i = 0; i < count; i += LANES)
        store_or_add(to + i, load(from + i), count - i, add);
}

// These two write whole vectors, for scratch memory that has the room.
INLINE void copy_vectors(float *to, const float *from, int count) {
    for (int i = 0; i < count; i += LANES)
        store(to + i, load(from + i));
}

INLINE void zero_vectors(float *to, int count) {
    for (int i = 0; i < count; i += LANES)
        store(to + i, splat(0));
}

INLINE int whole_vectors(int count) {
    return (count + LANES - 1) / LANES * LANES;
}

INLINE Vector choose(Mask mask, Vector yes, Vector no) {
#if LANES == 8
    return _mm256_blendv_ps(no, yes, (Vector)mask);
#else
    return (Vector)((mask & (Mask)yes) | (~mask & (Mask)no));
#endif
}

// The other lanes become zero.
INLINE Vector first_lanes(Vector value, int count) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return __builtin_expect(count >= LANES, 1) ? value : (Vector)((Mask)value & (lanes < count));
}

// Lane i gets lane `lanes[i]` of the value, which is in the same half of it. Crossing halves is slow on AMD's AVX2.
INLINE Vector permute(Vector value, Mask lanes) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)lanes, value);
#elif LANES == 8
    return _mm256_permutevar_ps(value, (__m256i)lanes);
#elif NEON
    return (Vector)vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
#else
    Vector result = {0};
    UNROLLED_FOR (int i = 0; i < LANES; i++)
        result[i] = value[lanes[i]];
    return result;
#endif
}

// Both give `b` when either is NaN.
INLINE Vector maximum(Vector a, Vector b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif LANES == 8
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE Vector minimum(Vector a, Vector b) {
#if defined(__AVX512F__)
    return _mm512_min_ps(a, b);
#elif LANES == 8
    return _mm256_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

// to[j][i] = from[i][j], for 8 rows and 8 columns.
INLINE void transpose_8x8(float *to, size_t to_stride, const float *from, size_t from_stride) {
#ifdef __AVX2__
    UNROLLED_FOR (size_t half = 0; half < 8; half += 4) {
        __m256 rows[4];
        UNROLLED_FOR (size_t i = 0; i < 4; i++) {
            __m128 low = _mm_loadu_ps(from + i * from_stride + half);
            __m128 high = _mm_loadu_ps(from + (i + 4) * from_stride + half);
            rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
        }
        __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 c = _mm256_unpacklo_ps(rows[2], rows[3]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + half * to_stride, _mm256_shuffle_ps(a, c, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(a, c, 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(b, d, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(b, d, 0xEE));
    }
#elif NEON
    UNROLLED_FOR (size_t quarter = 0; quarter < 4; quarter++) {
        size_t top = quarter / 2 * 4, left = quarter % 2 * 4;
        const float *corner = from + top * from_stride + left;
        float32x4x2_t even = vzipq_f32(vld1q_f32(corner), vld1q_f32(corner + 2 * from_stride));
        float32x4x2_t odd = vzipq_f32(vld1q_f32(corner + from_stride), vld1q_f32(corner + 3 * from_stride));
        UNROLLED_FOR (size_t pair = 0; pair < 2; pair++) {
            float32x4x2_t columns = vzipq_f32(even.val[pair], odd.val[pair]);
            vst1q_f32(to + (left + 2 * pair) * to_stride + top, columns.val[0]);
            vst1q_f32(to + (left + 2 * pair + 1) * to_stride + top, columns.val[1]);
        }
    }
#else
    for (size_t i = 0; i < 8; i++)
        for (size_t j = 0; j < 8; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
#endif
}
