// Darknet's activations and their slopes, both as functions of the value before the activation.
#pragma once

#include "backends/math/shared.h"

typedef enum {
    ACTIVATION_LINEAR,
    ACTIVATION_RELU,
    ACTIVATION_LEAKY,
    ACTIVATION_RELIE,
    ACTIVATION_LOGISTIC,
    ACTIVATION_SWISH,
    ACTIVATION_MISH,
    ACTIVATION_HARD_MISH,
    ACTIVATION_TANH,
    ACTIVATION_RELU6,
    ACTIVATION_HARDTAN,
    ACTIVATION_ELU,
    ACTIVATION_SELU,
    ACTIVATION_GELU,
    ACTIVATION_LOGGY,
    ACTIVATION_RAMP,
    ACTIVATION_LHTAN,
    ACTIVATION_PLSE,
    ACTIVATION_STAIR,
    ACTIVATION_COUNT
} Activation;

// Rectifiers pass positive values and scale the rest, so their slope can be read from their output too.
SHARED bool is_rectifier(Activation kind) {
    return kind <= ACTIVATION_RELIE;
}

SHARED float rectifier_leak(Activation kind) {
    return kind == ACTIVATION_LINEAR ? 1 : kind == ACTIVATION_LEAKY ? 0.1f : kind == ACTIVATION_RELIE ? 0.01f : 0;
}

SHARED float logistic(float x) {
    return 1 / (1 + expf(-x));
}

// tanh(ln(1 + e^x)) with one exponential. It is 1 to fp32's precision well before the cap.
SHARED float mish_gate(float x) {
    float e = expf(x > 20 ? 20 : x), n = e * (e + 2);
    return n / (n + 2);
}

SHARED float gelu_gate(float x) {
    return tanhf(0.797885f * x + 0.035677f * x * x * x);
}

SHARED bool on_stair_riser(float x) {
    return fmodf(floorf(x), 2) != 0;
}

// Every case lets a NaN through, so that a diverged run shows in its loss.
SHARED float activate(Activation kind, float x) {
    switch (kind) {
    case ACTIVATION_LOGISTIC: return logistic(x);
    case ACTIVATION_SWISH: return x * logistic(x);
    case ACTIVATION_MISH: return x * mish_gate(x);
    case ACTIVATION_HARD_MISH: return x > 0 ? x : x < -2 ? 0 : x + x * x / 2;
    case ACTIVATION_TANH: return tanhf(x);
    case ACTIVATION_RELU6: return x < 0 ? 0 : x > 6 ? 6 : x;
    case ACTIVATION_HARDTAN: return x < -1 ? -1 : x > 1 ? 1 : x;
    case ACTIVATION_ELU: return x < 0 ? expm1f(x) : x;
    case ACTIVATION_SELU: return 1.0507f * (x < 0 ? 1.6732f * expm1f(x) : x);
    case ACTIVATION_GELU: return x * (1 + gelu_gate(x)) / 2;
    case ACTIVATION_LOGGY: return 2 * logistic(x) - 1;
    case ACTIVATION_RAMP: return (x > 0 ? x : 0) + 0.1f * x;
    case ACTIVATION_LHTAN: return x < 0 ? 0.001f * x : x > 1 ? 0.001f * (x - 1) + 1 : x;
    case ACTIVATION_PLSE: return x < -4 ? 0.01f * (x + 4) : x > 4 ? 0.01f * (x - 4) + 1 : x / 8 + 0.5f;
    case ACTIVATION_STAIR: return floorf(x / 2) + (on_stair_riser(x) ? x - floorf(x) : 0);
    default: return x > 0 ? x : rectifier_leak(kind) * x;
    }
}

SHARED float activation_slope(Activation kind, float x) {
    switch (kind) {
    case ACTIVATION_LOGISTIC: return logistic(x) * (1 - logistic(x));
    case ACTIVATION_SWISH: return logistic(x) * (1 + x * (1 - logistic(x)));
    case ACTIVATION_MISH: return mish_gate(x) + x * (1 - mish_gate(x) * mish_gate(x)) * logistic(x);
    case ACTIVATION_HARD_MISH: return x > 0 ? 1 : x < -2 ? 0 : 1 + x;
    case ACTIVATION_TANH: return 1 - tanhf(x) * tanhf(x);
    case ACTIVATION_RELU6: return x > 0 && x < 6 ? 1 : 0;
    case ACTIVATION_HARDTAN: return x > -1 && x < 1 ? 1 : 0;
    case ACTIVATION_ELU: return x < 0 ? expf(x) : 1;
    case ACTIVATION_SELU: return 1.0507f * (x < 0 ? 1.6732f * expf(x) : 1);
    case ACTIVATION_GELU: {
        float gate = gelu_gate(x);
        return (1 + gate + x * (1 - gate * gate) * (0.797885f + 3 * 0.035677f * x * x)) / 2;
    }
    case ACTIVATION_LOGGY: return 2 * logistic(x) * (1 - logistic(x));
    case ACTIVATION_RAMP: return x > 0 ? 1.1f : 0.1f;
    case ACTIVATION_LHTAN: return x > 0 && x < 1 ? 1 : 0.001f;
    case ACTIVATION_PLSE: return x < -4 || x > 4 ? 0.01f : 0.125f;
    case ACTIVATION_STAIR: return on_stair_riser(x) ? 1 : 0;
    default: return x > 0 ? 1 : rectifier_leak(kind);
    }
}
