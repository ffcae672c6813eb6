// Activations of whole vectors. The common ones are vector code, and the rest go lane by lane through the shared table.
#pragma once

#include "backends/cpu/kernels/vector.h"

// e^x = 2^n e^r with |r| <= ln(2) / 2, where the Taylor series to r^7 is good to fp32's last place.
INLINE Vector exponential(Vector x) {
    const float rounder = 12582912.0f; // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    x = maximum(splat(-87), minimum(splat(87), x));
    Vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Vector square = r * r; // Terms go in pairs, since one long chain would leave the multipliers waiting.
    Vector high = (r * (1.0f / 5040) + 1.0f / 720) * square + (r * (1.0f / 120) + 1.0f / 24);
    Vector series = (high * square + (r * (1.0f / 6) + 0.5f)) * square + r + 1;
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
    return series * (Vector)(((Bits)shifted + 127) << 23);
}

INLINE Vector logistic_vector(Vector x) {
    return 1 / (1 + exponential(-x));
}

// Kernels are built twice, with `rectifier` a constant, so that the usual case has no switch in its loop.
INLINE Vector activate_vector(Activation kind, bool rectifier, Vector x) {
    if (rectifier)
        return maximum(x, x * rectifier_leak(kind));
    if (kind == ACTIVATION_LOGISTIC)
        return logistic_vector(x);
    if (kind == ACTIVATION_SWISH)
        return x * logistic_vector(x);
    if (kind == ACTIVATION_MISH) {
        Vector e = exponential(minimum(splat(20), x)), n = e * (e + 2);
        return x * (n / (n + 2));
    }
    for (int i = 0; i < LANES; i++)
        x[i] = activate(kind, x[i]);
    return x;
}

// The delta before the activation, from the one after it.
INLINE Vector through_activation(Activation kind, bool rectifier, Vector x, Vector delta) {
    if (rectifier)
        return choose(x > 0, delta, delta * rectifier_leak(kind));
    if (kind == ACTIVATION_LOGISTIC || kind == ACTIVATION_SWISH) {
        Vector gate = logistic_vector(x);
        return delta * gate * (kind == ACTIVATION_SWISH ? 1 + x * (1 - gate) : 1 - gate);
    }
    if (kind == ACTIVATION_MISH) {
        Vector e = exponential(minimum(splat(20), x)), n = e * (e + 2), inverse = 1 / (n + 2);
        return delta * inverse * (n + 4 * x * (e * (e + 1) * inverse));
    }
    for (int i = 0; i < LANES; i++)
        delta[i] *= activation_slope(kind, x[i]);
    return delta;
}
