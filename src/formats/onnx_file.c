// The numbers of the fields are those of onnx.proto.
#include "formats/onnx_file.h"

#include "base/map.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { MODEL_GRAPH = 7, GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP = 4 };
enum { NODE_ATTRIBUTE = 5, ATTRIBUTE_NAME = 1, ATTRIBUTE_INTEGERS = 8 };
enum { TENSOR_SIDE = 1, TENSOR_TYPE = 2, TENSOR_FLOATS = 4, TENSOR_NAME = 8, TENSOR_BYTES = 9, TYPE_FLOAT = 1 };
enum { WIRE_VARINT, WIRE_64, WIRE_BYTES, WIRE_32 = 5 };

// A value is the bytes of a field, or for a number those of its varint. So packed numbers read as single ones do.
typedef struct {
    Bytes rest, value;
    uint64_t number;
    bool is_broken;
} Fields;

static bool take_varint(Bytes *bytes, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && bytes->size > 0; shift += 7) {
        *value |= (uint64_t)(*bytes->start & 127) << shift;
        bytes->size--;
        if (*bytes->start++ < 128)
            return true;
    }
    return false;
}

static bool next_field(Fields *fields) {
    uint64_t key, size = 0;
    if (fields->rest.size == 0 || (fields->is_broken = !take_varint(&fields->rest, &key)))
        return false;
    Bytes after = fields->rest;
    int wire = (int)(key & 7);
    bool ok = wire == WIRE_64 || wire == WIRE_32 ||
              ((wire == WIRE_VARINT || wire == WIRE_BYTES) && take_varint(&after, &size));
    size = wire == WIRE_VARINT ? fields->rest.size - after.size : wire == WIRE_64 ? 8 : wire == WIRE_32 ? 4 : size;
    Bytes from = wire == WIRE_BYTES ? after : fields->rest;
    if ((fields->is_broken = !ok || size > from.size))
        return false;
    *fields = (Fields){{from.start + size, from.size - size}, {from.start, size}, key >> 3, false};
    return true;
}

// The field of this number that comes after `skipped` others, or nothing.
static Bytes field_of(Bytes message, uint64_t number, int skipped) {
    for (Fields fields = {.rest = message}; next_field(&fields);)
        if (fields.number == number && skipped-- == 0)
            return fields.value;
    return (Bytes){0};
}

// Returns how many there are, though it keeps no more than `most`.
static int numbers_of(Bytes message, uint64_t number, int64_t *numbers, int most) {
    int count = 0;
    uint64_t value;
    for (Fields fields = {.rest = message}; next_field(&fields);)
        for (; fields.number == number && take_varint(&fields.value, &value); count++)
            if (count < most)
                numbers[count] = (int64_t)value;
    return count;
}

static bool is_text(Bytes bytes, const char *text) {
    return bytes.start && bytes.size == strlen(text) && memcmp(bytes.start, text, bytes.size) == 0;
}

uint64_t origin_of_convolution(int number) {
    return hash_number(1, (uint64_t)number);
}

uint64_t origin_after_concat(uint64_t so_far, uint64_t part) {
    return so_far || part ? hash_number(so_far, part) : 0;
}

// A name in the graph.
typedef struct {
    Bytes tensor; // if it is a constant
    uint64_t origin;
} Value;

typedef struct {
    Map places;
    Value *values;
    size_t value_count, value_capacity, capacity;
} Graph;

static bool define(Graph *graph, Bytes name, Value value) {
    if (!RESERVE(graph->values, graph->value_capacity, graph->value_count + 1))
        return false;
    graph->values[graph->value_count] = value;
    return map_put(&graph->places, hash_bytes(0, (const char *)name.start, name.size), (int)graph->value_count++);
}

static Value value_of(const Graph *graph, Bytes name) {
    int place = name.size ? map_get(&graph->places, hash_bytes(0, (const char *)name.start, name.size)) : -1;
    return place >= 0 ? graph->values[place] : (Value){0};
}

static Bytes floats_of(Bytes tensor) {
    int64_t type = 0;
    Bytes raw = field_of(tensor, TENSOR_BYTES, 0);
    numbers_of(tensor, TENSOR_TYPE, &type, 1);
    return type != TYPE_FLOAT ? (Bytes){0} : raw.size ? raw : field_of(tensor, TENSOR_FLOATS, 0);
}

static OnnxConvolution read_convolution(const Graph *graph, Bytes node) {
    Bytes weights = value_of(graph, field_of(node, NODE_INPUT, 1)).tensor;
    OnnxConvolution found = {.stride = 1,
                             .weights = floats_of(weights),
                             .biases = floats_of(value_of(graph, field_of(node, NODE_INPUT, 2)).tensor),
                             .origin = value_of(graph, field_of(node, NODE_INPUT, 0)).origin};
    numbers_of(weights, TENSOR_SIDE, found.sides, COUNT_OF(found.sides));
    for (Fields fields = {.rest = node}; next_field(&fields);)
        if (fields.number == NODE_ATTRIBUTE && is_text(field_of(fields.value, ATTRIBUTE_NAME, 0), "strides"))
            numbers_of(fields.value, ATTRIBUTE_INTEGERS, &found.stride, 1);
    return found;
}

// Any other operator has the origin of its first input, and an Identity may stand for a constant.
static Value output_of(const Graph *graph, Bytes node) {
    Bytes op = field_of(node, NODE_OP, 0);
    Value output = value_of(graph, field_of(node, NODE_INPUT, 0));
    bool joins = is_text(op, "Concat"), adds = is_text(op, "Add");
    output = (Value){is_text(op, "Identity") ? output.tensor : (Bytes){0}, joins || adds ? 0 : output.origin};
    for (Fields fields = {.rest = node}; (joins || adds) && next_field(&fields);) {
        uint64_t part = value_of(graph, fields.value).origin;
        if (fields.number == NODE_INPUT)
            output.origin = joins ? origin_after_concat(output.origin, part) : output.origin + part;
    }
    return output;
}

bool onnx_convolutions(Bytes file, OnnxConvolution **convolutions, size_t *count) {
    Graph graph = {0};
    Fields whole = {.rest = file}, fields = {.rest = field_of(file, MODEL_GRAPH, 0)}, nodes = fields;
    *convolutions = NULL, *count = 0;
    while (next_field(&whole)) {
    }
    bool ok = true;
    while (ok && next_field(&fields))
        ok = fields.number != GRAPH_INITIALIZER ||
             define(&graph, field_of(fields.value, TENSOR_NAME, 0), (Value){fields.value, 0});
    if (ok && (whole.is_broken || fields.is_broken || nodes.rest.size == 0))
        ok = fail("this is not an ONNX file, or it is cut short; download it again");
    while (ok && next_field(&nodes)) {
        if (nodes.number != GRAPH_NODE)
            continue;
        Value output = output_of(&graph, nodes.value);
        if (is_text(field_of(nodes.value, NODE_OP, 0), "Conv") &&
            (ok = RESERVE(*convolutions, graph.capacity, *count + 1))) {
            (*convolutions)[*count] = read_convolution(&graph, nodes.value);
            output.origin = origin_of_convolution((int)(*count)++);
        }
        ok = ok && define(&graph, field_of(nodes.value, NODE_OUTPUT, 0), output);
    }
    map_free(&graph.places);
    free(graph.values);
    return ok;
}
