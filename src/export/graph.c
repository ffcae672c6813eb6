// The numbers of the fields are those of onnx.proto.
#include "export/graph.h"

#include <stdio.h>

enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OP = 4, NODE_ATTRIBUTE = 5 };
enum { FIELD_NAME = 1, FIELD_FLOAT = 2, FIELD_INTEGER = 3, FIELD_TEXT = 4, FIELD_INTEGERS = 8, FIELD_TYPE = 20 };
enum { TENSOR_SIDE = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_BYTES = 9 };
enum { INFO_NAME = 1, INFO_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_SIDE = 1, SIDE_LENGTH = 1, SIDE_NAME = 2 };

static Value next_value(Graph *graph, const char *kind) {
    Value value;
    snprintf(value.name, sizeof value.name, "%.12s_%d", kind, graph->value_count++);
    return value;
}

static void put_attribute(Message *node, const Attribute *attribute) {
    Message message = {0};
    put_text(&message, FIELD_NAME, attribute->name);
    if (attribute->type == ATTRIBUTE_FLOAT)
        put_float(&message, FIELD_FLOAT, attribute->real);
    else if (attribute->type == ATTRIBUTE_INTEGER)
        put_integer(&message, FIELD_INTEGER, attribute->integer);
    else if (attribute->type == ATTRIBUTE_TEXT)
        put_text(&message, FIELD_TEXT, attribute->text);
    for (int i = 0; i < attribute->integers.count; i++)
        put_integer(&message, FIELD_INTEGERS, attribute->integers.items[i]);
    put_integer(&message, FIELD_TYPE, attribute->type);
    put_message(node, NODE_ATTRIBUTE, &message);
}

static void put_node(Graph *graph, const char *op, const Attribute *attributes, const Value *inputs, int input_count,
                     const char *output) {
    Message node = {0};
    for (int i = 0; i < input_count; i++)
        put_text(&node, NODE_INPUT, inputs[i].name);
    put_text(&node, NODE_OUTPUT, output);
    put_text(&node, NODE_NAME, output);
    put_text(&node, NODE_OP, op);
    for (; attributes && attributes->name; attributes++)
        put_attribute(&node, attributes);
    put_message(&graph->message, GRAPH_NODE, &node);
}

Value add_node(Graph *graph, const char *op, const Attribute *attributes, const Value *inputs, int input_count) {
    Value output = next_value(graph, op);
    put_node(graph, op, attributes, inputs, input_count, output.name);
    return output;
}

static Value add_constant(Graph *graph, ValueType type, Integers shape, const void *values, size_t item_bytes) {
    Value value = next_value(graph, "constant");
    Message tensor = {0};
    size_t bytes = item_bytes;
    for (int i = 0; i < shape.count; i++) {
        put_integer(&tensor, TENSOR_SIDE, shape.items[i]);
        bytes *= (size_t)shape.items[i];
    }
    put_integer(&tensor, TENSOR_TYPE, type);
    put_text(&tensor, TENSOR_NAME, value.name);
    put_bytes(&tensor, TENSOR_BYTES, values, bytes);
    put_message(&graph->message, GRAPH_INITIALIZER, &tensor);
    return value;
}

Value add_floats(Graph *graph, Integers shape, const float *values) {
    return add_constant(graph, TYPE_FLOAT, shape, values, sizeof *values);
}

Value add_scalar(Graph *graph, float value) {
    return add_floats(graph, SCALAR_SHAPE, &value);
}

Value add_integers(Graph *graph, Integers values) {
    return add_constant(graph, TYPE_INT64, INTEGERS(values.count), values.items, sizeof *values.items);
}

Value add_linear(Graph *graph, Value x, float factor, float offset) {
    if (factor != 1)
        x = NODE(graph, "Mul", NULL, x, add_scalar(graph, factor));
    return offset != 0 ? NODE(graph, "Add", NULL, x, add_scalar(graph, offset)) : x;
}

Value add_slice(Graph *graph, Value x, int axis, int64_t start, int64_t end) {
    return NODE(graph, "Slice", NULL, x, add_integers(graph, INTEGERS(start)), add_integers(graph, INTEGERS(end)),
                add_integers(graph, INTEGERS(axis)));
}

Value add_reshape(Graph *graph, Value x, Integers shape) {
    return NODE(graph, "Reshape", NULL, x, add_integers(graph, shape));
}

Value add_concat(Graph *graph, int axis, const Value *parts, int count) {
    return count == 1 ? parts[0] : add_node(graph, "Concat", WITH(INTEGER_IS("axis", axis)), parts, count);
}

static void describe(Graph *graph, int field, const char *name, ValueType element, Integers sides) {
    Message info = {0}, type = {0}, tensor = {0}, shape = {0}, side = {0};
    for (int i = 0; i < sides.count; i++) {
        if (sides.items[i] < 0)
            put_text(&side, SIDE_NAME, (char[]){(char)-sides.items[i], '\0'});
        else
            put_integer(&side, SIDE_LENGTH, sides.items[i]);
        put_message(&shape, SHAPE_SIDE, &side);
    }
    put_integer(&tensor, TYPE_ELEMENT, element);
    put_message(&tensor, TYPE_SHAPE, &shape);
    put_message(&type, TYPE_TENSOR, &tensor);
    put_text(&info, INFO_NAME, name);
    put_message(&info, INFO_TYPE, &type);
    put_message(&graph->message, field, &info);
}

Value add_input(Graph *graph, const char *name, ValueType type, Integers shape) {
    Value value;
    snprintf(value.name, sizeof value.name, "%s", name);
    describe(graph, GRAPH_INPUT, name, type, shape);
    return value;
}

void add_output(Graph *graph, const char *name, Value value, Integers shape) {
    put_node(graph, "Identity", NULL, &value, 1, name);
    describe(graph, GRAPH_OUTPUT, name, TYPE_FLOAT, shape);
}
