#include "export/activations.h"

static Value clipped(Graph *graph, Value x, float low, float high) {
    return NODE(graph, "Clip", NULL, x, add_scalar(graph, low), add_scalar(graph, high));
}

static Value product(Graph *graph, Value a, Value b) {
    return NODE(graph, "Mul", NULL, a, b);
}

static Value sum(Graph *graph, Value a, Value b) {
    return NODE(graph, "Add", NULL, a, b);
}

// A line of slope `outer`, which has the slope `inner` between `low` and `high`.
static Value bent_line(Graph *graph, Value x, float low, float high, float inner, float outer, float at_zero) {
    Value middle = add_linear(graph, clipped(graph, x, low, high), inner - outer, at_zero);
    return sum(graph, middle, add_linear(graph, x, outer, 0));
}

static Value gelu(Graph *graph, Value x) {
    Value inner = product(graph, x, add_linear(graph, product(graph, x, x), 0.035677f, 0.797885f));
    return product(graph, x, add_linear(graph, NODE(graph, "Tanh", NULL, inner), 0.5f, 0.5f));
}

static Value stair(Graph *graph, Value x) {
    Value steps = NODE(graph, "Floor", NULL, add_linear(graph, x, 0.5f, 0));
    return sum(graph, steps, NODE(graph, "Relu", NULL, sum(graph, x, add_linear(graph, steps, -2, -1))));
}

Value add_activation(Graph *graph, Value x, Activation kind) {
    switch (kind) {
    case ACTIVATION_RELU: return NODE(graph, "Relu", NULL, x);
    case ACTIVATION_LEAKY:
    case ACTIVATION_RELIE: return NODE(graph, "LeakyRelu", WITH(FLOAT_IS("alpha", rectifier_leak(kind))), x);
    case ACTIVATION_LOGISTIC: return NODE(graph, "Sigmoid", NULL, x);
    case ACTIVATION_SWISH: return product(graph, x, NODE(graph, "Sigmoid", NULL, x));
    case ACTIVATION_MISH: {
        Value soft = NODE(graph, "Softplus", NULL, x);
        return product(graph, x, NODE(graph, "Tanh", NULL, soft));
    }
    case ACTIVATION_HARD_MISH: return product(graph, x, clipped(graph, add_linear(graph, x, 0.5f, 1), 0, 1));
    case ACTIVATION_TANH: return NODE(graph, "Tanh", NULL, x);
    case ACTIVATION_RELU6: return clipped(graph, x, 0, 6);
    case ACTIVATION_HARDTAN: return clipped(graph, x, -1, 1);
    case ACTIVATION_ELU: return NODE(graph, "Elu", NULL, x);
    case ACTIVATION_SELU: return NODE(graph, "Selu", WITH(FLOAT_IS("alpha", 1.6732f), FLOAT_IS("gamma", 1.0507f)), x);
    case ACTIVATION_GELU: return gelu(graph, x);
    case ACTIVATION_LOGGY: return add_linear(graph, NODE(graph, "Sigmoid", NULL, x), 2, -1);
    case ACTIVATION_RAMP: return sum(graph, NODE(graph, "Relu", NULL, x), add_linear(graph, x, 0.1f, 0));
    case ACTIVATION_LHTAN: return bent_line(graph, x, 0, 1, 1, 0.001f, 0);
    case ACTIVATION_PLSE: return bent_line(graph, x, -4, 4, 0.125f, 0.01f, 0.5f);
    case ACTIVATION_STAIR: return stair(graph, x);
    case ACTIVATION_LINEAR:
    case ACTIVATION_COUNT: break;
    }
    return x;
}
