// The end of a plan, which the host reads. A classifier's tail is the node that turns the last map of features into one
// vector, and the chain from it to the head.
#pragma once

#include "backends/backend.h"

// The tail's first node, or NULL if the plan does not end so.
static inline const Node *plan_tail(const Plan *plan) {
    const Node *head = &plan->nodes[plan->node_count - 1];
    for (const Node *node = head; node > plan->nodes && head->operation.op != OP_DETECT; node--) {
        const Tensor *in = &node->in[0].value, *before = &node[-1].out.value;
        if (node->in[1].value.n)
            return NULL;
        if (in->h * in->w > 1)
            return node < head ? node : NULL;
        if (in->offset != before->offset || in->c != before->c)
            return NULL;
    }
    return NULL;
}

// The values that the host reads of all heads after a pass.
static inline size_t plan_output_floats(const Plan *plan) {
    size_t floats = 0;
    for (const Node *node = plan->nodes; node < plan->nodes + plan->node_count; node++)
        floats += OP_TRAITS[node->operation.op].head ? (size_t)plan->batch * image_floats(head_tensor(node)) : 0;
    return floats;
}

// What the host holds for a heat map: the features, and the part of them that is left out.
static inline size_t plan_tail_floats(const Plan *plan) {
    const Node *tail = plan->node_count > 0 ? plan_tail(plan) : NULL;
    return tail ? (size_t)plan->batch * image_floats(&tail->in[0].value) * 3 / 2 : 0;
}
