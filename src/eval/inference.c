#include "eval/inference.h"

#include "base/memory.h"

#include <stdlib.h>

static size_t image_floats(const Tensor *tensor) {
    return (size_t)tensor->h * tensor->w * tensor->c;
}

bool inference_plan(Inference *inference, Trainer *trainer, int batch) {
    *inference = (Inference){.input = input_shape(trainer)};
    return runner_plan(&inference->runner, &trainer->engine, (PlanRequest){.batch = batch});
}

size_t inference_host_bytes(const Inference *inference) {
    const Plan *plan = &inference->runner.plan;
    size_t floats = 0;
    for (int i = 0; i < plan->node_count; i++)
        if (is_head(plan->nodes[i].operation.op))
            floats += (size_t)plan->batch * image_floats(head_tensor(&plan->nodes[i]));
    return floats * sizeof(float);
}

bool inference_prepare(Inference *inference) {
    inference->outputs = allocate(inference_host_bytes(inference), 1);
    return inference->outputs && runner_prepare(&inference->runner);
}

void inference_free(Inference *inference) {
    runner_free(&inference->runner);
    free(inference->outputs);
    inference->outputs = NULL;
}

bool inference_run(Inference *inference) {
    const Plan *plan = &inference->runner.plan;
    if (!runner_pass(&inference->runner, (Pass){0}))
        return false;
    float *to = inference->outputs;
    for (int i = 0; i < plan->node_count; i++) {
        if (!is_head(plan->nodes[i].operation.op))
            continue;
        const Tensor *tensor = head_tensor(&plan->nodes[i]);
        if (!engine_read_tensor(inference->runner.engine, tensor, to))
            return false;
        to += (size_t)plan->batch * image_floats(tensor);
    }
    return true;
}

const float *inference_probabilities(const Inference *inference, int image) {
    return inference->outputs + (size_t)image * inference->runner.engine->network->classes;
}

bool inference_detections(const Inference *inference, int image, ImageSize size, float threshold,
                          Detections *detections) {
    const Plan *plan = &inference->runner.plan;
    const float *values = inference->outputs;
    const Head *head = NULL;
    detections->count = 0;
    for (int i = 0; i < plan->node_count; i++) {
        if (plan->nodes[i].operation.op != OP_DETECT)
            continue;
        const Tensor *tensor = head_tensor(&plan->nodes[i]);
        head = plan->nodes[i].operation.head;
        HeadInput input = {
            head, values + image * image_floats(tensor), tensor->h, tensor->w, tensor->c, plan->height, plan->width};
        if (!detections_add_head(detections, &input, threshold))
            return false;
        values += (size_t)plan->batch * image_floats(tensor);
    }
    for (size_t i = 0; i < detections->count; i++)
        detections->items[i].box = box_on_image(detections->items[i].box, &inference->input, size);
    return detections_suppress(detections, head);
}
