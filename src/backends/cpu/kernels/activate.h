// Activations of whole vectors. They mean what activate() and activation_slope() do.
#pragma once

#include "backends/cpu/kernels/vector.h"

// e^x = 2^n 2^r with |r| <= 1/2, and 2^r is a ratio that is fitted to within 4.4e-7. A logistic divides anyway, so the
// ratio takes fewer operations than a polynomial would.
typedef struct {
    Vector whole, above, below;
} Power;

// `sign` is a constant: 1 for e^x, and -1 for e^-x.
INLINE Power power_of_e(Vector x, float sign) {
    const float rounder = 12582912.0f + 127; // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    x = maximum(splat(-83), minimum(splat(83), x));
    Vector shifted = x * (sign * 1.44269504f) + rounder, r = x * (sign * 1.44269504f) + (rounder - shifted);
    Vector even = r * r + 25.0391075f;
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
    return (Power){(Vector)((Bits)shifted << 23), even + r * 8.67783913f, even - r * 8.67783913f};
}

INLINE Vector exponential(Vector x) {
    Power power = power_of_e(x, 1);
    return power.whole * power.above / power.below;
}

// `top` times the logistic of x.
INLINE Vector gated(Vector top, Vector x) {
    Power power = power_of_e(x, -1);
    return top * power.below / (power.whole * power.above + power.below);
}

INLINE Vector logistic_vector(Vector x) {
    return gated(splat(1), x);
}

INLINE Vector clamp(Vector x, float low, float high) {
    return minimum(splat(high), maximum(splat(low), x));
}

INLINE Vector is_between(Vector x, float low, float high, float inside, float outside) {
    return choose((x > low) & (x < high), splat(inside), splat(outside));
}

INLINE Vector floor_vector(Vector x) {
    const float whole = 0x1p23f; // From here on, every float is a whole number.
    Vector cut =
        __builtin_convertvector(__builtin_convertvector(choose((x > -whole) & (x < whole), x, splat(0)), Mask), Vector);
    return choose((x > -whole) & (x < whole), choose(cut > x, cut - 1, cut), x);
}

INLINE Mask on_riser(Vector x) {
    return floor_vector(x) != 2 * floor_vector(x / 2);
}

// e^x is power / unit. Mish's tanh(ln(1 + e^x)) is then above / (above + 2 unit^2), with one division.
typedef struct {
    Vector power, unit, above;
} Mish;

INLINE Mish mish_of(Vector x) {
    Power e = power_of_e(minimum(splat(20), x), 1);
    Vector power = e.whole * e.above;
    return (Mish){power, e.below, power * (power + 2 * e.below)};
}

// GELU's tanh, as a logistic.
INLINE Vector gelu_input(Vector x) {
    return x * (2 * 0.797885f + 2 * 0.035677f * x * x);
}

// There is no default, so the compiler refuses an activation that has no vector code.
INLINE Vector value_of(Activation kind, Vector x) {
    switch (kind) {
    case ACTIVATION_LOGISTIC: return logistic_vector(x);
    case ACTIVATION_SWISH: return gated(x, x);
    case ACTIVATION_MISH: {
        Mish mish = mish_of(x);
        return x * (mish.above / (mish.above + 2 * mish.unit * mish.unit));
    }
    case ACTIVATION_HARD_MISH: return x * clamp(1 + x / 2, 0, 1);
    case ACTIVATION_TANH: return gated(splat(2), 2 * x) - 1;
    case ACTIVATION_RELU6: return clamp(x, 0, 6);
    case ACTIVATION_HARDTAN: return clamp(x, -1, 1);
    case ACTIVATION_ELU: return choose(x < 0, exponential(x) - 1, x);
    case ACTIVATION_SELU: return 1.0507f * choose(x < 0, 1.6732f * (exponential(x) - 1), x);
    case ACTIVATION_GELU: return gated(x, gelu_input(x));
    case ACTIVATION_LOGGY: return gated(splat(2), x) - 1;
    case ACTIVATION_RAMP: return maximum(splat(0), x) + 0.1f * x;
    case ACTIVATION_LHTAN: return clamp(x, 0, 1) + 0.001f * (x - clamp(x, 0, 1));
    case ACTIVATION_PLSE: return clamp(x, -4, 4) / 8 + 0.5f + 0.01f * (x - clamp(x, -4, 4));
    case ACTIVATION_STAIR: return floor_vector(x / 2) + choose(on_riser(x), x - floor_vector(x), splat(0));
    case ACTIVATION_LINEAR:
    case ACTIVATION_RELU:
    case ACTIVATION_LEAKY:
    case ACTIVATION_RELIE:
    case ACTIVATION_COUNT: break;
    }
    return maximum(x, x * rectifier_leak(kind));
}

INLINE Vector delta_before(Activation kind, Vector x, Vector delta) {
    switch (kind) {
    case ACTIVATION_LOGISTIC:
    case ACTIVATION_SWISH: {
        Vector gate = logistic_vector(x);
        return delta * gate * (kind == ACTIVATION_SWISH ? 1 + x * (1 - gate) : 1 - gate);
    }
    case ACTIVATION_MISH: {
        Mish mish = mish_of(x);
        Vector square = mish.unit * mish.unit, inverse = 1 / (mish.above + 2 * square);
        return delta * inverse * (mish.above + 4 * x * square * (mish.power * (mish.power + mish.unit) * inverse));
    }
    case ACTIVATION_HARD_MISH: return delta * choose(x < -2, splat(0), minimum(splat(1), 1 + x));
    case ACTIVATION_TANH:
    case ACTIVATION_LOGGY: {
        float steepness = kind == ACTIVATION_TANH ? 2 : 1;
        Vector gate = logistic_vector(steepness * x);
        return delta * 2 * steepness * gate * (1 - gate);
    }
    case ACTIVATION_RELU6: return delta * is_between(x, 0, 6, 1, 0);
    case ACTIVATION_HARDTAN: return delta * is_between(x, -1, 1, 1, 0);
    case ACTIVATION_ELU: return choose(x < 0, delta * exponential(x), delta);
    case ACTIVATION_SELU: return 1.0507f * choose(x < 0, 1.6732f * delta * exponential(x), delta);
    case ACTIVATION_GELU: {
        Vector share = logistic_vector(gelu_input(x));
        return delta * share * (1 + x * (1 - share) * (2 * 0.797885f + 6 * 0.035677f * x * x));
    }
    case ACTIVATION_RAMP: return delta * choose(x > 0, splat(1.1f), splat(0.1f));
    case ACTIVATION_LHTAN: return delta * is_between(x, 0, 1, 1, 0.001f);
    case ACTIVATION_PLSE: return delta * choose((x < -4) | (x > 4), splat(0.01f), splat(0.125f));
    case ACTIVATION_STAIR: return choose(on_riser(x), delta, splat(0));
    case ACTIVATION_LINEAR:
    case ACTIVATION_RELU:
    case ACTIVATION_LEAKY:
    case ACTIVATION_RELIE:
    case ACTIVATION_COUNT: break;
    }
    return choose(x > 0, delta, delta * rectifier_leak(kind));
}

// Where the kind is not a constant, one copy of the switch serves all the unrolled loops.
static __attribute__((noinline, unused)) Vector any_value(Activation kind, Vector x) {
    return value_of(kind, x);
}

static __attribute__((noinline, unused)) Vector any_delta(Activation kind, Vector x, Vector delta) {
    return delta_before(kind, x, delta);
}

// Kernels are built twice, with `rectifier` a constant, so that the usual case has no switch in its loop.
INLINE Vector activate_vector(Activation kind, bool rectifier, Vector x) {
    if (rectifier)
        return maximum(x, x * rectifier_leak(kind));
    return __builtin_constant_p(kind) ? value_of(kind, x) : any_value(kind, x);
}

// The delta before the activation, from the one after it.
INLINE Vector through_activation(Activation kind, bool rectifier, Vector x, Vector delta) {
    if (rectifier)
        return choose(x > 0, delta, delta * rectifier_leak(kind));
    return __builtin_constant_p(kind) ? delta_before(kind, x, delta) : any_delta(kind, x, delta);
}
