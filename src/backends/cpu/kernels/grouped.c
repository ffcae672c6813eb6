// Grouped convolution, as a few ordinary ones on slices of the channels. Groups that are narrower than the vectors go
// in bundles, whose weights are zero between one group and another: multiplying those costs less than idle lanes do.
#include "backends/cpu/kernels/convolution.h"

enum { LEAST_BUNDLE_CHANNELS = LANES == 16 ? 32 : 16 };

// One bundle as a layer of its own. It points into itself, so it may not move.
typedef struct {
    Node node;
    Call call;
    int count, groups;           // the layer's bundles, and the groups in each
    int taps, channels, filters; // of one group
    size_t weight_count;
} Bundle;

static Map slice_of(Map map, int index, int count) {
    map.c /= count;
    map.data = map.data ? map.data + (size_t)index * map.c : NULL;
    return map;
}

static void find_bundle(Bundle *bundle, const Call *whole, int index) {
    const Window *window = &whole->node->operation.window;
    int channels = whole->in[0].c / window->groups, filters = whole->raw.c / window->groups, groups = 1;
    for (int more = 2; groups * MAX(channels, filters) < LEAST_BUNDLE_CHANNELS && more <= LEAST_BUNDLE_CHANNELS; more++)
        groups = window->groups % more == 0 ? more : groups;
    *bundle =
        (Bundle){*whole->node,      *whole, window->groups / groups, groups, window->size_y * window->size_x, channels,
                 .filters = filters};
    bundle->weight_count = (size_t)groups * filters * bundle->taps * groups * channels;
    bundle->node.operation.window.groups = 1;
    bundle->node.operation.batch_norm = false; // The statistics are taken for all bundles together.
    bundle->call.node = &bundle->node;
    bundle->call.producer = NULL;
    bundle->call.in[0] = slice_of(whole->in[0], index, bundle->count);
    bundle->call.in_delta[0] = slice_of(whole->in_delta[0], index, bundle->count);
    bundle->call.raw = slice_of(whole->raw, index, bundle->count);
}

// The direct method has a loop over groups of its own, which serves wide ones as well.
static bool suits(const Call *call) {
    if (call->node->operation.window.groups == 1)
        return false;
    Bundle bundle;
    find_bundle(&bundle, call, 0);
    return bundle.groups > 1 || winograd_method.suits(&bundle.call);
}

// Between the layer's own weights or deltas, and their places among one bundle's.
static void move_weights(const Bundle *bundle, int index, float *own, float *bundled, bool to_bundle) {
    size_t channels = (size_t)bundle->channels, rows = (size_t)bundle->filters * bundle->taps;
    own += (size_t)index * bundle->groups * rows * channels;
    if (to_bundle)
        memset(bundled, 0, bundle->weight_count * sizeof *bundled);
    for (size_t group = 0; group < (size_t)bundle->groups; group++)
        for (size_t row = 0; row < rows; row++, own += channels, bundled += bundle->groups * channels)
            memcpy(to_bundle ? bundled + group * channels : own, to_bundle ? own : bundled + group * channels,
                   channels * sizeof *own);
}

static void run_bundles(const Call *call, bool backward) {
    Workspace *workspace = call->workspace;
    Bundle bundle;
    find_bundle(&bundle, call, 0);
    const Method *method = winograd_method.suits(&bundle.call) ? &winograd_method : &direct_method;
    float *weights = take_shared(workspace, bundle.weight_count);
    float *deltas = backward ? take_shared(workspace, bundle.weight_count) : NULL;
    size_t mark = workspace->shared.used;
    for (int index = 0; index < bundle.count; index++, workspace->shared.used = mark) {
        find_bundle(&bundle, call, index);
        bundle.call.parameters.weights = weights, bundle.call.deltas.weights = deltas;
        if (weights && !call->weights_ready)
            move_weights(&bundle, index, call->parameters.weights, weights, true);
        if (deltas && call->pass->accumulate)
            move_weights(&bundle, index, call->deltas.weights, deltas, true);
        if (backward)
            method->backward(&bundle.call);
        else
            method->forward(&bundle.call);
        run_queue(workspace);
        if (deltas)
            move_weights(&bundle, index, call->deltas.weights, deltas, false);
    }
}

static ChannelSums forward(const Call *call) {
    run_bundles(call, false);
    return sum_raw(call);
}

static void backward(const Call *call) {
    run_bundles(call, true);
}

const Method grouped_method = {suits, forward, backward, .can_finish = false};
