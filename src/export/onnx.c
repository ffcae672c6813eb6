#include "export/onnx.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "export/layers.h"
#include "export/resize.h"
#include "trainer.h"

#include <stdlib.h>
#include <string.h>

// Fields of onnx.proto.
enum { MODEL_IR = 1, MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { MODEL_METADATA = 14, OPSET_VERSION = 2, GRAPH_NAME = 2, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
// Older runtimes read the older set of operators. Only the newer one can filter as it resizes.
enum { PLAIN_IR = 7, PLAIN_OPSET = 13, RESIZING_IR = 8, RESIZING_OPSET = 18 };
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

static void put_names(Message *header, const Strings *names) {
    cJSON *list = cJSON_CreateArray();
    for (int i = 0; i < names->count; i++)
        json_add_string(list, NULL, strings_at(names, i));
    char *text = json_text(list, false);
    header->lacked_memory |= !text;
    put_metadata(header, "names", text ? text : "");
    free(text);
    cJSON_Delete(list);
}

static void put_suppression(Message *header, const OnnxModel *model) {
    const Layer *last = model->network->layers + model->network->layer_count - 1;
    while (!last->head)
        last--;
    put_number(header, "confidence_threshold", model->threshold);
    put_number(header, "nms_threshold", model->nms);
    put_metadata(header, "nms_kind", NMS_KIND_NAMES[last->head->nms_kind]);
    if (last->head->nms_kind != NMS_DEFAULT)
        put_number(header, "nms_beta", nms_exponent(last->head));
}

// All but the graph.
static void build_header(Message *header, const OnnxModel *model) {
    static const char *const fits[] = {[FIT_COVER] = "cover", [FIT_STRETCH] = "stretch", [FIT_LETTERBOX] = "letterbox"};
    Message opset = {0};
    put_text(header, MODEL_PRODUCER, PRODUCER);
    put_text(header, MODEL_PRODUCER_VERSION, TRAINER_VERSION);
    put_integer(&opset, OPSET_VERSION, model->with_resize ? RESIZING_OPSET : PLAIN_OPSET);
    put_message(header, MODEL_OPSET, &opset);
    put_names(header, model->names);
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
    put_integer(&header, MODEL_IR, model->with_resize ? RESIZING_IR : PLAIN_IR);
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

// The version of the format takes two bytes, and the producer's name follows its own two.
bool is_own_onnx(const char *path) {
    char start[4 + sizeof PRODUCER - 1];
    FILE *stream = fopen(path, "rbe");
    bool own = stream && fread(start, sizeof start, 1, stream) == 1 && start[3] == sizeof PRODUCER - 1 &&
               memcmp(start + 4, PRODUCER, sizeof PRODUCER - 1) == 0;
    if (stream)
        fclose(stream);
    return own;
}
