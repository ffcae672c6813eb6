#include "model/layer.h"

#include "backends/math/random.h"
#include "base/text.h"

const char *const ACTIVATION_NAMES[ACTIVATION_COUNT] = {
    "linear",  "relu", "leaky", "relie", "logistic", "swish", "mish",  "hard_mish", "tanh", "relu6",
    "hardtan", "elu",  "selu",  "gelu",  "loggy",    "ramp",  "lhtan", "plse",      "stair"};

void layer_describe(const Layer *layer, char *text, size_t capacity) {
    const Operation *operation = &layer->operation;
    const Window *window = &operation->window;
    Op op = operation->op;
    text[0] = '\0';
    if (layer->filters)
        append_text(text, capacity, "%d ", layer->filters);
    if (op == OP_CONVOLUTION || op == OP_MAXPOOL)
        append_text(text, capacity, "%dx%d/%d ", window->size_x, window->size_y, window->stride_x);
    if (window->groups > 1)
        append_text(text, capacity, "g%d ", window->groups);
    if (op == OP_DROPOUT)
        append_text(text, capacity, "%g ", (double)operation->probability);
    for (int i = op == OP_COPY ? 0 : 1; i < layer->source_count; i++)
        append_text(text, capacity, "%s%d%s", i == (op != OP_COPY) ? "from " : "", layer->sources[i],
                    i + 1 < layer->source_count ? "," : " ");
    if (operation->batch_norm && op != OP_BATCHNORM)
        append_text(text, capacity, "bn ");
    if (operation->activation != ACTIVATION_LINEAR)
        append_text(text, capacity, "%s", ACTIVATION_NAMES[operation->activation]);
    trim(text);
}

// Checkpoints store this, so it hashes names in place of enums, and what it covers is fixed.
uint64_t layer_fingerprint(const Layer *layer) {
    const Operation *operation = &layer->operation;
    const Window *window = &operation->window;
    const int numbers[] = {layer->in.h,      layer->in.w,    layer->in.c,           layer->out.h,     layer->out.w,
                           layer->out.c,     window->size_x, window->stride_x,      window->stride_y, window->pad,
                           window->dilation, window->groups, operation->batch_norm, layer->group_id};
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(numbers); i++)
        hash = random_at(hash, (uint64_t)numbers[i]);
    for (int i = 0; i < layer->source_count; i++)
        hash = random_at(hash, (uint64_t)layer->sources[i]);
    const char *names[] = {layer->type->name, ACTIVATION_NAMES[operation->activation]};
    for (int i = 0; i < COUNT_OF(names); i++)
        for (const char *letter = names[i]; *letter; letter++)
            hash = random_at(hash, (unsigned char)*letter);
    return hash;
}

// Checkpoints store this too.
void layer_meaning(const Layer *layer, char text[MEANING_TEXT_BYTES]) {
    const Operation *operation = &layer->operation;
    const Head *head = layer->head;
    size_t size = MEANING_TEXT_BYTES;
    locale_t users = uselocale(plain_numbers());
    text[0] = '\0';
    for (int i = 0; head && !head->traits.cell_is_anchor && i < head->mask_count; i++)
        append_text(text, size, "%s%g,%g", i ? "," : "anchors=", (double)head->anchors[head->mask[i]][0],
                    (double)head->anchors[head->mask[i]][1]);
    if (head && head->kind == HEAD_REGION)
        append_text(text, size, " softmax=%d", head->softmax);
    else if (head && !head->traits.cell_is_anchor)
        append_text(text, size, " scale_x_y=%g new_coords=%d", (double)head->scale_x_y, head->new_coords);
    else if (operation->op == OP_UPSAMPLE)
        append_text(text, size, "scale=%g", (double)operation->scale);
    else if (operation->op == OP_CROP)
        append_text(text, size, "noadjust=%d", !operation->adjust);
    else if (operation->op == OP_SOFTMAX)
        append_text(text, size, "groups=%d temperature=%g", operation->loss.groups,
                    (double)operation->loss.temperature);
    uselocale(users);
}
