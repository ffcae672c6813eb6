#include "export/resize.h"

static Value swapped(Graph *graph, Value pair) {
    return NODE(graph, "Gather", NULL, pair, add_integers(graph, INTEGERS(1, 0)));
}

static Value as_floats(Graph *graph, Value x) {
    return NODE(graph, "Cast", WITH(INTEGER_IS("to", TYPE_FLOAT)), x);
}

// Each side is the network's, or is what it becomes when the other side is scaled to the network's.
static Value resized_size(Graph *graph, const InputShape *input, Value picture, Value network) {
    if (input->fit == FIT_STRETCH)
        return network;
    Value own = add_slice(graph, NODE(graph, "Shape", NULL, picture), 0, 0, 2);
    Value scaled = NODE(graph, "Mul", NULL, own, swapped(graph, network));
    Value following = NODE(graph, "Div", NULL, scaled, swapped(graph, own));
    Value size = NODE(graph, input->fit == FIT_COVER ? "Max" : "Min", NULL, following, network);
    return NODE(graph, "Max", NULL, size, add_integers(graph, INTEGERS(1, 1)));
}

static Value halved_difference(Graph *graph, Value larger, Value smaller) {
    return NODE(graph, "Div", NULL, NODE(graph, "Sub", NULL, larger, smaller), add_integers(graph, INTEGERS(2, 2)));
}

static Value centre_of(Graph *graph, Value image, Value size, Value network) {
    Value start = halved_difference(graph, size, network), end = NODE(graph, "Add", NULL, start, network);
    return NODE(graph, "Slice", NULL, image, start, end, add_integers(graph, INTEGERS(2, 3)));
}

static Value with_bars(Graph *graph, Value image, Value size, Value network) {
    Value before = halved_difference(graph, network, size), none = add_integers(graph, INTEGERS(0, 0));
    Value after = NODE(graph, "Sub", NULL, NODE(graph, "Sub", NULL, network, size), before);
    Value bars = add_concat(graph, 0, (Value[]){none, before, none, after}, 4);
    return NODE(graph, "Pad", NULL, image, bars, add_scalar(graph, LETTERBOX_GREY));
}

static Value side_of(Graph *graph, Value sides, int axis) {
    return as_floats(graph, NODE(graph, "Squeeze", NULL, add_slice(graph, sides, 0, axis, axis + 1),
                                 add_integers(graph, INTEGERS(0))));
}

static Value count_to(Graph *graph, Value end) {
    return NODE(graph, "Range", NULL, add_scalar(graph, 0), end, add_scalar(graph, 1));
}

static Value triangle(Graph *graph, Value x) {
    return NODE(graph, "Relu", NULL, add_linear(graph, NODE(graph, "Abs", NULL, x), -1, 1));
}

// Gives H x W x C a new height, and returns it as W x H x C. Each new row is a weighted sum of the old rows near it.
// Resize has this filter too, but OpenVINO leaves it out without a word.
static Value filter_rows(Graph *graph, Value picture, Value rows) {
    Value old_rows = side_of(graph, NODE(graph, "Shape", NULL, picture), 0),
          scale = NODE(graph, "Div", NULL, old_rows, rows);
    Value reach = NODE(graph, "Max", NULL, scale, add_scalar(graph, 1));
    Value middles = NODE(graph, "Mul", NULL, add_linear(graph, count_to(graph, rows), 1, 0.5f), scale);
    Value centres = add_reshape(graph, add_linear(graph, middles, 1, -0.5f), INTEGERS(-1, 1));
    Value taps = count_to(graph, NODE(graph, "Ceil", NULL, add_linear(graph, reach, 2, 1)));
    Value near = NODE(graph, "Add", NULL, NODE(graph, "Floor", NULL, NODE(graph, "Sub", NULL, centres, reach)), taps);
    Value inside = NODE(graph, "Min", NULL, NODE(graph, "Relu", NULL, near), add_linear(graph, old_rows, 1, -1));
    Value shares = NODE(graph, "Mul", NULL,
                        triangle(graph, NODE(graph, "Div", NULL, NODE(graph, "Sub", NULL, near, centres), reach)),
                        triangle(graph, NODE(graph, "Sub", NULL, near, inside)));
    Value across = add_integers(graph, INTEGERS(1));
    shares = NODE(graph, "Div", NULL, shares, NODE(graph, "ReduceSum", NULL, shares, across));
    Value taken = NODE(graph, "Gather", NULL, picture, NODE(graph, "Cast", WITH(INTEGER_IS("to", TYPE_INT64)), inside));
    Value weighted =
        NODE(graph, "Mul", NULL, as_floats(graph, taken), add_reshape(graph, shares, INTEGERS(0, 0, 1, 1)));
    Value sums = NODE(graph, "ReduceSum", WITH(INTEGER_IS("keepdims", 0)), weighted, across);
    return NODE(graph, "Transpose", WITH(INTEGERS_ARE("perm", 1, 0, 2)), sums);
}

Value add_fitting(Graph *graph, const InputShape *input, Value picture, Value *size) {
    Value network = add_integers(graph, INTEGERS(input->height, input->width));
    *size = resized_size(graph, input, picture, network);
    for (int axis = 0; input->antialias && axis < 2; axis++)
        picture = filter_rows(graph, picture, side_of(graph, *size, axis));
    Value planes = NODE(graph, "Transpose", WITH(INTEGERS_ARE("perm", 2, 0, 1)), picture);
    Value image = as_floats(graph, NODE(graph, "Unsqueeze", NULL, planes, add_integers(graph, INTEGERS(0))));
    if (!input->antialias)
        image = NODE(graph, "Resize",
                     WITH(TEXT_IS("mode", "linear"), TEXT_IS("coordinate_transformation_mode", "align_corners")), image,
                     (Value){""}, (Value){""},
                     add_concat(graph, 0, (Value[]){add_integers(graph, INTEGERS(1, input->channels)), *size}, 2));
    image = add_linear(graph, image, 1.0f / 255, 0);
    if (input->fit != FIT_STRETCH)
        image = (input->fit == FIT_COVER ? centre_of : with_bars)(graph, image, *size, network);
    // This changes no value. It tells a runtime that the network's sizes are fixed from here on.
    return add_reshape(graph, image, INTEGERS(1, input->channels, input->height, input->width));
}

void add_box_correction(Graph *graph, const InputShape *input, Value size, Candidates *candidates) {
    if (input->fit != FIT_LETTERBOX)
        return;
    Value network = add_floats(graph, INTEGERS(2), (float[]){(float)input->width, (float)input->height});
    Value factors = NODE(graph, "Div", NULL, network, as_floats(graph, swapped(graph, size)));
    Value from_middle = NODE(graph, "Mul", NULL, add_linear(graph, candidates->centres, 1, -0.5f), factors);
    candidates->centres = add_linear(graph, from_middle, 1, 0.5f);
    candidates->sizes = NODE(graph, "Mul", NULL, candidates->sizes, factors);
}
