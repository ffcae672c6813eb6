// Convolutional and connected layers: chooses a method for each, and puts the epilogue around it.
#include "backends/cpu/kernels/convolution.h"

#include "backends/cpu/kernels/expansion.h"

static const Method *method_for(const Call *call) {
    const Method *const special[] = {&connected_method, &depthwise_method, &pointwise_method,
                                     &stem_method,      &grouped_method,   &winograd_method};
    for (int i = 0; i < COUNT_OF(special); i++)
        if (special[i]->suits(call))
            return special[i];
    return &direct_method;
}

// The consumer applies the activation a second time in backward, which costs less than the trips to memory.
static bool leaves_epilogue(const Call *producer, const Call *consumer) {
    if (!producer || !consumer || !epilogue_streams(producer))
        return false;
    const Operation *next = &consumer->node->operation;
    bool rectifies = is_rectifier(producer->node->operation.activation);
    if (next->op != OP_CONVOLUTION)
        return rectifies && next->op == OP_SHORTCUT && is_rectifier(next->activation);
    const Method *method = method_for(consumer);
    // Past this width both layers run the same build, and so agree on the method.
    return method->streamed_backward || (rectifies && method->takes_producer && producer->raw.c > MOST_NARROW_CHANNELS);
}

Call with_streamed_neighbours(const Call *call) {
    Call own = *call;
    own.producer = leaves_epilogue(call->producer, call) ? call->producer : NULL;
    own.consumer = leaves_epilogue(call, call->consumer) ? call->consumer : NULL;
    return own;
}

static bool expands(const Call *producer, const Call *consumer) {
    return producer && consumer && consumer->node->operation.op == OP_CONVOLUTION && can_expand(producer, consumer) &&
           method_for(producer) == &pointwise_method && method_for(consumer) == &depthwise_method;
}

static void convolution_forward(const Call *planned) {
    Call call = with_streamed_neighbours(planned);
    call.expanded = expands(planned->producer, planned) ? planned->producer : NULL;
    const Node *node = call.node;
    const Method *method = method_for(&call);
    call.finishes = method->can_finish && !node->has_backward && !node->pool &&
                    (!method->takes_producer || is_rectifier(node->operation.activation));
    call.only_prepares = expands(planned, planned->consumer) && !call.pass->stepwise;
    if (call.finishes) {
        find_gains(&call, &(ChannelSums){0});
        call.raw = call.out;
    }
    ChannelSums statistics = method->forward(&call);
    run_queue(call.workspace);
    if (call.finishes)
        return;
    find_gains(&call, &statistics);
    if (!call.consumer)
        epilogue_forward(&call);
}

static void convolution_backward(const Call *planned) {
    Call call = with_streamed_neighbours(planned);
    const Method *method = method_for(&call);
    if (!call.consumer)
        epilogue_sums(&call);
    if (!method->streamed_backward || !(method->streams_pool ? wants_statistics(&call) : epilogue_streams(&call)))
        epilogue_delta(&call);
    release_shared(call.workspace);
    if (method->streamed_backward) {
        ChannelSums sums = method->streamed_backward(&call);
        if (call.producer)
            give_parameter_deltas(call.producer, &sums);
        return;
    }
    method->backward(&call);
    run_urgent_jobs(call.workspace);
}

const OpKernels ISA_NAME(convolution_kernels)[] = {{OP_CONVOLUTION, convolution_forward, convolution_backward},
                                                   {OP_CONNECTED, convolution_forward, convolution_backward},
                                                   {0}};
