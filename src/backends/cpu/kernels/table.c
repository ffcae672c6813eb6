// This instruction set's kernels: those of each op, and the update.
#include "backends/cpu/kernels.h"

extern const OpKernels ISA_NAME(convolution_kernels)[], ISA_NAME(pool_kernels)[];
extern const OpKernels ISA_NAME(elementwise_kernels)[], ISA_NAME(rearrange_kernels)[];

static const OpKernels *find_kernels(Op op) {
    static const OpKernels *const lists[] = {ISA_NAME(convolution_kernels), ISA_NAME(pool_kernels),
                                             ISA_NAME(elementwise_kernels), ISA_NAME(rearrange_kernels), head_kernels};
    for (int i = 0; i < COUNT_OF(lists); i++)
        for (const OpKernels *kernels = lists[i]; kernels->forward; kernels++)
            if (kernels->op == op && kernels->backward)
                return kernels;
    return NULL;
}

static void update_segment(const UpdateCall *call, const Segment *shared_segment) {
    const Update update = *call->update; // Local copies let the loops be vectorised.
    const Segment segment = *shared_segment;
    size_t first = segment.offset, end = first + segment.count;
    float *restrict values = call->states[STATE_PARAMETERS], *restrict velocities = call->states[STATE_VELOCITY];
    float *restrict moments = call->states[STATE_SECOND_MOMENT], *restrict averages = call->states[STATE_AVERAGE];
    const float *restrict deltas = call->states[STATE_DELTAS];
    if (segment.kind == SEGMENT_STATISTICS) {
        for (size_t i = first; i < end; i++)
            values[i] = updated_statistic(&update, values[i], deltas[i]);
    } else {
        switch (update.optimiser) {
        case OPTIMISER_SGD:
            for (size_t i = first; i < end; i++)
                values[i] = updated_by_sgd(&update, &segment, values[i], deltas[i], &velocities[i]);
            break;
        case OPTIMISER_ADAM:
            for (size_t i = first; i < end; i++)
                values[i] = updated_by_adam(&update, &segment, values[i], deltas[i], &velocities[i], &moments[i]);
            break;
        }
    }
    for (size_t i = first; update.average && i < end; i++)
        averages[i] = updated_average(&update, averages[i], values[i]);
}

const Kernels ISA_NAME(cpu_kernels) = {find_kernels, update_segment};
