// This instruction set's kernel for each op.
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/layers.h"

static const Method *method_for(const Call *call) {
    const Method *const special[] = {&connected_method, &depthwise_method, &pointwise_method, &grouped_method,
                                     &winograd_method};
    for (int i = 0; i < COUNT_OF(special); i++)
        if (special[i]->suits(call))
            return special[i];
    return &direct_method;
}

// The consumer applies the activation a second time in backward, which only a rectifier makes cheap enough.
static bool leaves_epilogue(const Call *producer, const Call *consumer) {
    return producer && consumer && epilogue_streams(producer) && is_rectifier(producer->node->operation.activation) &&
           consumer->node->operation.op == OP_CONVOLUTION && method_for(consumer)->streamed_backward;
}

// Keeps a neighbour only where the earlier of the two leaves its epilogue to the later.
static Call with_streamed_neighbours(const Call *call) {
    Call own = *call;
    own.producer = leaves_epilogue(call->producer, call) ? call->producer : NULL;
    own.consumer = leaves_epilogue(call, call->consumer) ? call->consumer : NULL;
    return own;
}

static void convolution_forward(const Call *planned) {
    Call call = with_streamed_neighbours(planned);
    ChannelSums statistics = method_for(&call)->forward(&call);
    find_gains(&call, &statistics);
    if (!call.consumer)
        epilogue_forward(&call);
}

static void convolution_backward(const Call *planned) {
    Call call = with_streamed_neighbours(planned);
    const Method *method = method_for(&call);
    if (!call.consumer)
        epilogue_sums(&call);
    if (!method->streamed_backward || !epilogue_streams(&call))
        epilogue_delta(&call);
    call.workspace->shared.used = 0;
    if (method->streamed_backward) {
        ChannelSums sums = method->streamed_backward(&call);
        if (call.producer)
            give_parameter_deltas(call.producer, &sums);
        return;
    }
    method->weight_deltas(&call);
    call.workspace->shared.used = 0;
    if (call.in_delta[0].n)
        method->input_delta(&call);
}

// A [batchnorm] layer is an epilogue whose `raw` is a copy of its input.
static Call copy_to_raw(const Call *call) {
    Call copy = *call;
    copy.out = copy.out_delta = call->raw;
    return copy;
}

static void batchnorm_forward(const Call *call) {
    Call copy = copy_to_raw(call);
    move_forward(&copy);
    ChannelSums statistics = sum_raw(call);
    find_gains(call, &statistics);
    epilogue_forward(call);
}

static void batchnorm_backward(const Call *call) {
    Call copy = copy_to_raw(call);
    epilogue_sums(call);
    epilogue_delta(call);
    if (call->in_delta[0].n)
        move_backward(&copy);
}

static void update_segment(const UpdateCall *call, const Segment *shared_segment) {
    const Update update = *call->update; // Local copies let the loops be vectorised.
    const Segment segment = *shared_segment;
    size_t first = segment.offset, end = first + segment.count;
    float *restrict values = call->states[STATE_PARAMETERS], *restrict velocities = call->states[STATE_VELOCITY];
    float *restrict energies = call->states[STATE_ENERGY], *restrict averages = call->states[STATE_AVERAGE];
    const float *restrict deltas = call->states[STATE_DELTAS];
    if (segment.kind == SEGMENT_STATISTICS)
        for (size_t i = first; i < end; i++)
            values[i] = updated_statistic(&update, values[i], deltas[i]);
    else if (update.adam)
        for (size_t i = first; i < end; i++)
            values[i] = updated_by_adam(&update, &segment, values[i], deltas[i], &velocities[i], &energies[i]);
    else
        for (size_t i = first; i < end; i++)
            values[i] = updated_by_sgd(&update, &segment, values[i], deltas[i], &velocities[i]);
    for (size_t i = first; update.average && i < end; i++)
        averages[i] = updated_average(&update, averages[i], values[i]);
}

const Kernels ISA_NAME(cpu_kernels) = {
    .forward = {[OP_INPUT] = input_forward,
                [OP_CONVOLUTION] = convolution_forward,
                [OP_CONNECTED] = convolution_forward,
                [OP_BATCHNORM] = batchnorm_forward,
                [OP_MAXPOOL] = maxpool_forward,
                [OP_AVGPOOL] = avgpool_forward,
                [OP_DROPOUT] = move_forward,
                [OP_SHORTCUT] = shortcut_forward,
                [OP_MULTIPLY] = multiply_forward,
                [OP_COPY] = move_forward,
                [OP_UPSAMPLE] = move_forward,
                [OP_REORG] = move_forward,
                [OP_CROP] = move_forward,
                [OP_SOFTMAX] = classes_forward,
                [OP_COST] = classes_forward},
    .backward = {[OP_CONVOLUTION] = convolution_backward,
                 [OP_CONNECTED] = convolution_backward,
                 [OP_BATCHNORM] = batchnorm_backward,
                 [OP_MAXPOOL] = maxpool_backward,
                 [OP_AVGPOOL] = avgpool_backward,
                 [OP_DROPOUT] = move_backward,
                 [OP_SHORTCUT] = shortcut_backward,
                 [OP_MULTIPLY] = multiply_backward,
                 [OP_COPY] = move_backward,
                 [OP_UPSAMPLE] = move_backward,
                 [OP_REORG] = move_backward,
                 [OP_CROP] = move_backward,
                 [OP_SOFTMAX] = classes_backward,
                 [OP_COST] = classes_backward,
                 [OP_DETECT] = detect_backward},
    .update = update_segment,
};
