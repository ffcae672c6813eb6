#include "eval/inference.h"

#include "base/memory.h"
#include "model/tail.h"

#include <stdlib.h>

bool inference_plan(Inference *inference, Engine *engine, InputShape input, int batch) {
    *inference = (Inference){.input = input};
    return runner_plan(&inference->runner, engine, (PlanRequest){.batch = batch, .in_parts = true});
}

bool inference_prepare(Inference *inference) {
    inference->outputs = allocate(plan_output_floats(&inference->runner.plan), sizeof(float));
    return inference->outputs && runner_prepare(&inference->runner);
}

void inference_free(Inference *inference) {
    runner_free(&inference->runner);
    free(inference->outputs);
    inference->outputs = NULL;
}

Outcome inference_run(Inference *inference) {
    const Plan *plan = &inference->runner.plan;
    const Engine *engine = inference->runner.engine;
    Outcome outcome = runner_pass(&inference->runner, (Pass){0});
    float *to = inference->outputs;
    for (int i = 0; outcome == OUTCOME_DONE && i < plan->node_count; i++) {
        if (!OP_TRAITS[plan->nodes[i].operation.op].head)
            continue;
        const Tensor *tensor = head_tensor(&plan->nodes[i]);
        if (!engine->backend->read_tensor(engine->device, tensor, to))
            return OUTCOME_FAILED;
        to += (size_t)plan->batch * image_floats(tensor);
    }
    return outcome;
}

const float *inference_probabilities(const Inference *inference, int image) {
    return inference->outputs + (size_t)image * inference->runner.engine->network->classes;
}

// `*last` gets the last head.
static bool add_heads(const Inference *inference, int image, float threshold, Detections *detections,
                      const Head **last) {
    const Plan *plan = &inference->runner.plan;
    const float *values = inference->outputs;
    detections->count = 0;
    for (int i = 0; i < plan->node_count; i++) {
        if (plan->nodes[i].operation.op != OP_DETECT)
            continue;
        const Tensor *tensor = head_tensor(&plan->nodes[i]);
        *last = plan->nodes[i].operation.head;
        HeadInput input = {
            *last, values + image * image_floats(tensor), tensor->h, tensor->w, tensor->c, plan->height, plan->width};
        if (!detections_add_head(detections, &input, threshold))
            return false;
        values += (size_t)plan->batch * image_floats(tensor);
    }
    return true;
}

bool inference_detections(const Inference *inference, int image, ImageSize size, float threshold, float nms,
                          Detections *detections) {
    const Head *head = NULL;
    bool ok = add_heads(inference, image, threshold, detections, &head);
    // Boxes vote from one fixed confidence on, so that the threshold does not move a box.
    if (ok && head && head->nms_kind == NMS_VOTING && detections->count > 0 && threshold > EVALUATION_THRESHOLD)
        ok = add_heads(inference, image, EVALUATION_THRESHOLD, detections, &head);
    for (size_t i = 0; i < detections->count; i++)
        detections->items[i].box = box_on_image(detections->items[i].box, &inference->input, size);
    ok = ok && detections_suppress(detections, head, nms);
    while (detections->count > 0 && detections->items[detections->count - 1].confidence <= threshold)
        detections->count--;
    return ok;
}
