// Builds an ONNX graph. Each function adds a node or a constant, and returns the value that it gives.
#pragma once

#include "base/error.h"
#include "export/protobuf.h"

typedef struct {
    Message message;
    int value_count;
} Graph;

typedef struct {
    char name[24]; // empty for an optional input that is left out
} Value;

typedef struct {
    const int64_t *items;
    int count;
} Integers;
#define INTEGERS(...) ((Integers){(const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
#define SCALAR_SHAPE ((Integers){NULL, 0})

// The numbers are ONNX's own.
typedef enum { TYPE_FLOAT = 1, TYPE_UINT8 = 2, TYPE_INT64 = 7 } ValueType;
typedef enum { ATTRIBUTE_FLOAT = 1, ATTRIBUTE_INTEGER = 2, ATTRIBUTE_TEXT = 3, ATTRIBUTE_INTEGERS = 7 } AttributeType;

typedef struct {
    const char *name; // NULL ends a list
    AttributeType type;
    float real;
    int64_t integer;
    const char *text;
    Integers integers;
} Attribute;
#define WITH(...) ((const Attribute[]){__VA_ARGS__, {0}})
#define FLOAT_IS(key, value) ((Attribute){key, ATTRIBUTE_FLOAT, .real = (value)})
#define INTEGER_IS(key, value) ((Attribute){key, ATTRIBUTE_INTEGER, .integer = (value)})
#define TEXT_IS(key, value) ((Attribute){key, ATTRIBUTE_TEXT, .text = (value)})
#define INTEGERS_ARE(key, ...) ((Attribute){key, ATTRIBUTE_INTEGERS, .integers = INTEGERS(__VA_ARGS__)})

// `attributes` may be NULL.
Value add_node(Graph *graph, const char *op, const Attribute *attributes, const Value *inputs, int input_count);
#define NODE(graph, op, attributes, ...)                                                                               \
    add_node(graph, op, attributes, (const Value[]){__VA_ARGS__}, sizeof((Value[]){__VA_ARGS__}) / sizeof(Value))

Value add_floats(Graph *graph, Integers shape, const float *values);
Value add_scalar(Graph *graph, float value);
Value add_integers(Graph *graph, Integers values);

// x * factor + offset, without the nodes that would change nothing.
Value add_linear(Graph *graph, Value x, float factor, float offset);
Value add_slice(Graph *graph, Value x, int axis, int64_t start, int64_t end);
// A side of 0 keeps that of `x`.
Value add_reshape(Graph *graph, Value x, Integers shape);
Value add_concat(Graph *graph, int axis, const Value *parts, int count);

// A side below 0 may have any length, and is named by the letter that it is minus.
Value add_input(Graph *graph, const char *name, ValueType type, Integers shape);
void add_output(Graph *graph, const char *name, Value value, Integers shape);
