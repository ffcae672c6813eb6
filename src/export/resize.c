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

Value add_fitting(Graph *graph, const InputShape *input, Value picture, Value *size) {
    Value network = add_integers(graph, INTEGERS(input->height, input->width));
    *size = resized_size(graph, input, picture, network);
    Value planes = NODE(graph, "Transpose", WITH(INTEGERS_ARE("perm", 2, 0, 1)), picture);
    Value batch = as_floats(graph, NODE(graph, "Unsqueeze", NULL, planes, add_integers(graph, INTEGERS(0))));
    Value sides = add_concat(graph, 0, (Value[]){add_integers(graph, INTEGERS(1, input->channels)), *size}, 2);
    const char *coordinates = input->antialias ? "half_pixel" : "align_corners";
    Value image = NODE(graph, "Resize",
                       WITH(TEXT_IS("mode", "linear"), TEXT_IS("coordinate_transformation_mode", coordinates),
                            INTEGER_IS("antialias", input->antialias), INTEGER_IS("exclude_outside", input->antialias)),
                       batch, (Value){""}, (Value){""}, sides);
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
