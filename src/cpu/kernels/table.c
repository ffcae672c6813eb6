// This instruction set's kernel for each op.
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/layers.h"

static const Method *method_for(const Call *call) {
    const Method *const special[] = {&connected_method, &depthwise_method, &grouped_method, &winograd_method};
    for (int i = 0; i < COUNT_OF(special); i++)
        if (special[i]->suits(call))
            return special[i];
    return &direct_method;
}

static void convolution_forward(const Call *call) {
    ChannelSums statistics = method_for(call)->forward(call);
    epilogue_forward(call, &statistics);
}

static void convolution_backward(const Call *call) {
    const Method *method = method_for(call);
    epilogue_backward(call);
    call->workspace->shared.used = 0;
    method->weight_deltas(call);
    call->workspace->shared.used = 0;
    if (call->in_delta[0].n)
        method->input_delta(call);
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
    epilogue_forward(call, &statistics);
}

static void batchnorm_backward(const Call *call) {
    Call copy = copy_to_raw(call);
    epilogue_backward(call);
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
