#include "export/onnx.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/write.h"
#include "export/layers.h"
#include "export/resize.h"
#include "trainer.h"

#include <stdlib.h>
#include <string.h>

// Fields of onnx.proto.
enum { MODEL_IR = 1, MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { MODEL_METADATA = 14, OPSET_VERSION = 2, GRAPH_NAME = 2, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { IR = 7, OPSET = 13 };                      // which older runtimes read too
static const size_t MOST_MODEL_BYTES = INT32_MAX; // of any protocol buffer
static const char PRODUCER[] = "trainer";

static bool add_results(Graph *graph, const OnnxModel *model, const Value *outputs, Value size) {
    const Network *network = model->network;
    int64_t batch = model->with_resize ? 1 : -'N';
    Candidates found;
    if (!network->detector) {
        Value probabilities = add_probabilities(graph, network, outputs);
        add_output(graph, "probabilities", probabilities, INTEGERS(batch, network->classes));
        return true;
    }
    if (!add_candidates(graph, network, outputs, &found))
        return false;
    if (model->with_resize)
        add_box_correction(graph, &model->input, size, &found);
    add_output(graph, "boxes", add_concat(graph, 2, (Value[]){found.centres, found.sizes}, 2),
               INTEGERS(batch, found.count, 4));
    add_output(graph, "scores", found.scores, INTEGERS(batch, found.count, network->classes));
    return true;
}

static bool build_graph(Graph *graph, const OnnxModel *model) {
    const Network *network = model->network;
    Shape in = network->input;
    Value images, size = {""};
    put_text(&graph->message, GRAPH_NAME, network->detector ? "detector" : "classifier");
    if (model->with_resize)
        images = add_fitting(graph, &model->input, add_input(graph, "images", TYPE_UINT8, INTEGERS(-'H', -'W', in.c)),
                             &size);
    else
        images = add_input(graph, "images", TYPE_FLOAT, INTEGERS(-'N', in.c, in.h, in.w));
    Value *outputs = allocate((size_t)network->layer_count, sizeof *outputs);
    bool ok = outputs && add_layers(graph, network, model->parameters, images, outputs) &&
              add_results(graph, model, outputs, size);
    free(outputs);
    return ok;
}

static void put_metadata(Message *header, const char *key, const char *value) {
    Message entry = {0};
    put_text(&entry, ENTRY_KEY, key);
    put_text(&entry, ENTRY_VALUE, value);
    put_message(header, MODEL_METADATA, &entry);
}

static void put_number(Message *header, const char *key, double value) {
    char text[32];
    locale_t users = uselocale(plain_numbers());
    snprintf(text, sizeof text, "%g", value);
    uselocale(users);
    put_metadata(header, key, text);
}

// It deletes the list.
static void put_list(Message *header, const char *key, cJSON *list) {
    char *text = json_text(list, false);
    header->lacked_memory |= !text;
    put_metadata(header, key, text ? text : "");
    free(text);
    cJSON_Delete(list);
}

static void put_suppression(Message *header, const OnnxModel *model) {
    const Layer *last = network_last_head(model->network);
    put_number(header, "confidence_threshold", model->threshold);
    cJSON *thresholds = cJSON_CreateArray();
    for (int i = 0; i < model->names->count; i++)
        json_add_number(thresholds, NULL, model->thresholds ? model->thresholds[i] : model->threshold);
    put_list(header, "class_thresholds", thresholds);
    put_number(header, "nms_threshold", model->nms);
    put_metadata(header, "nms_kind", NMS_KIND_NAMES[last->head->nms_kind]);
    if (nms_uses_distance(last->head))
        put_number(header, "nms_beta", nms_exponent(last->head));
}

// All but the graph.
static void build_header(Message *header, const OnnxModel *model) {
    static const char *const fits[] = {[FIT_COVER] = "cover", [FIT_STRETCH] = "stretch", [FIT_LETTERBOX] = "letterbox"};
    Message opset = {0};
    put_text(header, MODEL_PRODUCER, PRODUCER);
    put_text(header, MODEL_PRODUCER_VERSION, TRAINER_VERSION);
    put_integer(&opset, OPSET_VERSION, OPSET);
    put_message(header, MODEL_OPSET, &opset);
    cJSON *names = cJSON_CreateArray();
    for (int i = 0; i < model->names->count; i++)
        json_add_string(names, NULL, strings_at(model->names, i));
    put_list(header, "names", names);
    Tiling tiling = model->input.tiling;
    if (tiling.count)
        put_list(header, "tile",
                 cJSON_CreateFloatArray((float[]){(float)tiling.width, (float)tiling.height, tiling.overlap}, 3));
    PixelRange range = model->input.range;
    if (range.high > range.low)
        put_list(header, "pixel_range", cJSON_CreateFloatArray((float[]){range.low, range.high}, 2));
    put_number(header, "width", model->input.width);
    put_number(header, "height", model->input.height);
    put_metadata(header, "resize", fits[model->input.fit]);
    put_metadata(header, "interpolation", model->input.antialias ? "bilinear_antialias" : "bilinear_align_corners");
    if (model->network->detector)
        put_suppression(header, model);
}

static bool write_parts(FILE *stream, const void *context) {
    const Message *const *parts = context;
    for (; *parts; parts++)
        fwrite((*parts)->bytes, 1, (*parts)->size, stream);
    return true;
}

static bool fits_a_file(const char *path, size_t bytes) {
    return bytes <= MOST_MODEL_BYTES || fail("%s: the model needs %s, and an ONNX file holds at most 2 GiB; use a "
                                             "smaller network",
                                             path, format_bytes((double)bytes).text);
}

bool onnx_write(const OnnxModel *model, const char *path) {
    Graph graph = {0};
    Message header = {0};
    bool ok = fits_a_file(path, model->network->learned_count * sizeof(float)) && build_graph(&graph, model);
    put_integer(&header, MODEL_IR, IR);
    build_header(&header, model);
    put_length(&header, MODEL_GRAPH, graph.message.size);
    if (ok && (header.lacked_memory || graph.message.lacked_memory))
        ok = fail("%s: out of memory while building the model", path);
    ok = ok && fits_a_file(path, header.size + graph.message.size) &&
         write_file(path, write_parts, (const Message *[]){&header, &graph.message, NULL});
    free(header.bytes);
    free(graph.message.bytes);
    return ok;
}
