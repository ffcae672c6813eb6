#include "new/project.h"

#include "base/ledger.h"
#include "base/text.h"
#include "base/write.h"
#include "eval/anchors.h"
#include "formats/host_array.h"
#include "formats/safetensors.h"
#include "formats/weights.h"
#include "formats/yolox_weights.h"
#include "new/calibration.h"
#include "new/data_file.h"
#include "new/geometry.h"
#include "new/models.h"
#include "new/recipe.h"
#include "run/model_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHOWN_CLASSES = 8 };

typedef struct {
    const ProjectRequest *request;
    Project *project;
    bool keeps_data_file; // The one that was given is the one that belongs beside the cfg.
    const Model *model;   // NULL when the user named a cfg
    cJSON *metadata;      // of a model file that the project starts from
    Survey survey;
    Source source;
    CfgEditor editor;
    Network *network; // the new one, as of the last reading of the editor
    Recipe recipe;
    Tiling tiling;
    double anchor_fit;
    char *cfg_text, *data_text;
    float *parameters;
} Draft;

static bool name_files(Draft *draft) {
    Project *project = draft->project;
    const char *cfg = draft->request->cfg;
    int stem = (int)(path_extension(cfg) - cfg);
    if (strcmp(cfg + stem, ".cfg") != 0)
        return fail("%s: give the name of the cfg to write, which ends in .cfg", cfg);
    if (!path_format(&project->cfg, "%s", cfg) || !path_format(&project->data, "%.*s.data", stem, cfg) ||
        !path_format(&project->weights, "%.*s.start.weights", stem, cfg) ||
        !path_format(&project->split, "%.*s.split", stem, cfg))
        return false;
    draft->keeps_data_file = same_file(project->data.text, draft->request->data);
    // Without the cfg, the others may be what an interrupted `new` left.
    static const char fix[] = "choose another name for the cfg, or remove that file";
    if (lstat(cfg, &(struct stat){0}) == 0)
        return fail("%s exists already, and `new` replaces nothing; %s", cfg, fix);
    return (draft->keeps_data_file || may_replace(project->data.text, fix)) &&
           may_replace(project->weights.text, fix) && may_replace(project->split.text, fix);
}

static bool open_users_cfg(Draft *draft) {
    const ProjectRequest *request = draft->request;
    if (!path_exists(request->from))
        return fail("--from cannot be \"%s\": there is no such file; give the path of a cfg, or one of %s",
                    request->from, model_names());
    if (is_onnx_file(request->from))
        return fail("%s holds weights, and no cfg; give it as --weights", request->from);
    const char *text = draft->metadata ? json_string(draft->metadata, "cfg") : NULL;
    const Network *network = draft->source.network =
        text ? network_parse(request->from, text) : network_read(request->from, NULL);
    if (network && network->head_count == 0)
        return fail("%s: the network has no head; end it with [softmax], [cost], [yolo] or [region]", request->from);
    float range[2] = {0, 0};
    if (network)
        section_floats(network->net, "pixel_range", range, 2);
    return network &&
           survey_data(request->data, network->detector ? TASK_DETECTOR : TASK_CLASSIFIER,
                       (PixelRange){range[0], range[1]}, request->seed, request->weights, &draft->survey) &&
           editor_open(&draft->editor, request->from, text);
}

static bool open_model(Draft *draft) {
    const ProjectRequest *request = draft->request;
    if (!survey_data(request->data, TASK_ANY, (PixelRange){0}, request->seed, request->weights, &draft->survey))
        return false;
    // Only ResNet-18's cfgs can take safetensors, or darknet's weights.
    const char *name =
        request->from || !request->weights || is_onnx_file(request->weights) ? request->from : "resnet18";
    const Model *model = draft->model = find_model(name, draft->survey.detector);
    if (!model)
        return false;
    draft->source.network = network_parse(model->cfg_name, model->cfg_text);
    return draft->source.network && editor_open(&draft->editor, model->cfg_name, model->cfg_text);
}

static bool load_source(Draft *draft) {
    const Model *model = draft->model;
    const char *weights = draft->request->weights;
    Path cached;
    if (!weights && model && model->weights) {
        if (!fetch_weights(model->weights, &cached))
            return false;
        weights = cached.text;
        note("weights   %s, trained on %s, under the licence %s", model->weights->repository,
             model->weights->release_file ? "COCO" : "ImageNet", model->weights->licence);
    } else {
        note("weights   %s", weights ? weights : model ? "random" : "random, since --weights names none");
    }
    const char *text = model ? model->cfg_text : draft->metadata ? json_string(draft->metadata, "cfg") : NULL;
    if (weights && !source_load(&draft->source, text, weights, &draft->survey.data->names))
        return false;
    if (draft->source.classes_kept > 0 && !draft->source.is_folded && !draft->survey.knows_weights &&
        draft->survey.data->index.holds_out)
        warn("%s has no record of its run. If it was trained on these images, the scores will be too high; start from "
             "the run's model file instead",
             weights);
    return true;
}

static bool read_edits(Draft *draft) {
    network_free(draft->network);
    draft->network = editor_network(&draft->editor, draft->project->cfg.text);
    return draft->network != NULL;
}

// A cfg that the user chose keeps its size, and so does a head that has learnt the data's classes keep its anchors.
static bool edit_shapes(Draft *draft) {
    const Network *old = draft->source.network;
    CfgEditor *editor = &draft->editor;
    ImageSize size = draft->request->size;
    if (size.width > 0 && !check_size(old, size))
        return false;
    if (size.width == 0)
        size = draft->model ? choose_size(old, &draft->survey) : (ImageSize){old->input.w, old->input.h};
    // Only a cfg from `new` has a tile's size. Other cfgs are meant for whole images.
    bool may_tile = (draft->model || section_has(old->net, "tile_width")) && !draft->request->size.width;
    if (old->detector)
        write_tiling(editor, draft->tiling = choose_tiling(&draft->survey, may_tile, &size));
    draft->survey.samples = (double)draft->survey.images * MAX(draft->tiling.count, 1);
    editor_set(editor, 0, "width", "%d", size.width);
    editor_set(editor, 0, "height", "%d", size.height);
    for (int i = draft->source.layers_loaded; i < old->layer_count; i++) // Random layers must not be frozen.
        editor_remove(editor, i + 1, "stopbackward");
    if (!set_classes(editor, old, draft->survey.data->classes))
        return false;
    if (!read_edits(draft))
        return fail("the network cannot take %dx%d with %d classes; choose another --size\n%s", size.width, size.height,
                    draft->survey.data->classes, error_message());
    if (!old->detector)
        return true;
    // The anchors are in pixels of the network, and the boxes are shares of a whole image.
    double spread = sqrt(MAX(draft->tiling.count, 1)), aspect = draft->tiling.count ? sqrt(draft->survey.aspect) : 1;
    ImageSize whole = {(int)(size.width * spread * aspect), (int)(size.height * spread / aspect)};
    warn_of_small_boxes(draft->survey.data->train, whole);
    return (draft->source.classes_kept > 0 && (draft->source.classes_kept == draft->survey.data->classes ||
                                               anchors_suit(draft->network, draft->survey.data->train, whole))) ||
           fit_anchors(editor, draft->network, &draft->survey, whole, draft->request->seed, &draft->anchor_fit);
}

static bool edit_training(Draft *draft) {
    CfgEditor *editor = &draft->editor;
    Path weights;
    if (!path_as_value(path_name(draft->project->weights.text), &weights))
        return false;
    editor_remove(editor, 0, "start_weights");
    editor_append(editor, 0,
                  "\n# The images are named in the .data file beside this one.\n"
                  "# Training starts from these weights. Keep them here too, until the run has "
                  "finished.\nstart_weights=%s",
                  weights.text);
    draft->recipe = choose_recipe(draft->network, &draft->source, &draft->survey, draft->request->epochs);
    double pixels =
        (double)draft->recipe.steps * draft->recipe.batch * draft->network->input.w * draft->network->input.h;
    if (!test_changes(&draft->survey, &draft->source, pixels, draft->request->seed, draft->recipe.is_safe))
        return false;
    write_recipe(editor, draft->network, &draft->source, &draft->recipe);
    return read_edits(draft);
}

// The cfg comes last, so that a cfg which exists has all that it needs.
static bool write_files(Draft *draft) {
    const Project *project = draft->project;
    const Network *network = draft->network;
    Path folder = path_folder(project->cfg.text);
    draft->cfg_text = editor_text(&draft->editor);
    draft->parameters = starting_parameters(&draft->source, network, draft->request->seed, draft->survey.image_boxes);
    if (!draft->cfg_text || !draft->parameters ||
        (draft->source.is_folded && !calibrate(draft->network, draft->survey.data->train, draft->parameters)) ||
        !start_ledger(folder.text))
        return false;
    if (!draft->keeps_data_file && !(draft->data_text = data_file_text(draft->survey.data, folder.text)))
        return false;
    if (!weights_write(network, project->weights.text, network->layer_count, 0, host_array(draft->parameters)))
        return false;
    const Data *data = draft->survey.data;
    bool had_split = path_exists(project->split.text), has_split = had_split || data->record.pictures.count > 0;
    if ((!has_split || data_write_record(data, project->split.text, NULL)) &&
        (!draft->data_text || write_text_file(project->data.text, draft->data_text)) &&
        write_text_file(project->cfg.text, draft->cfg_text))
        return true;
    unlink(project->weights.text);
    if (!had_split)
        unlink(project->split.text);
    if (draft->data_text)
        unlink(project->data.text);
    return false;
}

static TrainerProject result_of(const Draft *draft) {
    const Network *network = draft->network;
    const Data *data = draft->survey.data;
    TrainerProject result = {
        .cfg = draft->project->cfg.text,
        .data = draft->project->data.text,
        .weights = draft->project->weights.text,
        .detector = network->detector,
        .classes = network->classes,
        .classes_kept = draft->source.classes_kept,
        .training_images = draft->survey.images,
        .validation_images = data->valid ? split_size(data->valid) : 0,
        .width = network->input.w,
        .height = network->input.h,
        .batch = draft->recipe.batch,
        .steps = draft->recipe.steps,
        .epochs = draft->recipe.epochs,
        .learning_rate = draft->recipe.learning_rate,
    };
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        bool kept = keeps_layer(&draft->source, layer);
        result.layers_kept += layer->array_count > 0 && kept;
        result.layers_new += layer->array_count > 0 && !kept;
    }
    return result;
}

static void announce(const Draft *draft, const TrainerProject *result) {
    const Recipe *recipe = &draft->recipe;
    int frozen = network_frozen_layers(draft->network, INT64_MAX);
    if (result->layers_kept > 0)
        note("layers    that keep their weights: %d; that start from random ones: %d", result->layers_kept,
             result->layers_new);
    if (result->classes_kept > 0)
        note("          %d of the %d classes keep what was learnt for them", result->classes_kept, result->classes);
    note("network   the %s %s, for %d class%s at %dx%d", result->detector ? "detector" : "classifier",
         config_path(draft->source.network->config), result->classes, result->classes == 1 ? "" : "es", result->width,
         result->height);
    if (draft->tiling.count)
        note("tiles     the objects are too small for one input, so each image is seen in about %d tiles of %dx%d "
             "pixels",
             draft->tiling.count, draft->tiling.width, draft->tiling.height);
    if (frozen > 1)
        note("          layers 0 to %d are frozen", frozen - 1);
    if (recipe->range.high > recipe->range.low)
        note("pixels    the values from %.7g to %.7g become black to white", (double)recipe->range.low,
             (double)recipe->range.high);
    if (recipe->balances)
        note("balance   some classes are rare, so their images are used more often");
    if (draft->anchor_fit > 0)
        note("anchors   fitted to the boxes, which they overlap with a mean IoU of %.2f", draft->anchor_fit);
    note("schedule  %g epochs: %d steps of %d images, with %s at a rate of %g after %d steps of warm-up",
         round(10 * recipe->epochs) / 10, recipe->steps, recipe->batch, recipe->fine_tunes ? "Adam" : "SGD",
         recipe->learning_rate, recipe->warm_up);
    const char *split = draft->project->split.text;
    note("wrote     %s%s%s%s%s and %s", result->cfg, draft->keeps_data_file ? "" : ", ",
         draft->keeps_data_file ? "" : result->data, path_exists(split) ? ", " : "", path_exists(split) ? split : "",
         result->weights);
}

static bool create(Draft *draft) {
    const char *from = draft->request->from;
    if (!name_files(draft))
        return false;
    if (!(from && !is_model_name(from) ? open_users_cfg(draft) : open_model(draft)))
        return false;
    const Data *data = draft->survey.data;
    char names[256] = "";
    for (int i = 0; i < MIN(data->classes, SHOWN_CLASSES); i++)
        append_text(names, sizeof names, "%s%.24s", i ? ", " : "", strings_at(&data->names, i));
    note("data      %s", data->description);
    note("classes   %s%s", names, data->classes > SHOWN_CLASSES ? ", ..." : "");
    if (!load_source(draft))
        return false;
    if (!edit_shapes(draft) || !edit_training(draft))
        return false;
    if (!write_files(draft))
        return false;
    draft->project->result = result_of(draft);
    announce(draft, &draft->project->result);
    return true;
}

bool project_create(const ProjectRequest *request, Project *project) {
    // A model file is both the cfg and the weights.
    ProjectRequest whole = *request;
    const char *model = request->from ? request->from : request->weights;
    Draft draft = {.request = &whole, .project = project};
    bool is_file = model && !is_model_name(model) && is_safetensors_file(model);
    if (is_file && (draft.metadata = model_metadata(model)))
        whole.from = model, whole.weights = request->weights ? request->weights : model;
    bool ok = (!is_file || draft.metadata || !request->from) && create(&draft);
    cJSON_Delete(draft.metadata);
    data_close(draft.survey.data);
    source_free(&draft.source);
    editor_free(&draft.editor);
    network_free(draft.network);
    free(draft.cfg_text);
    free(draft.data_text);
    free(draft.parameters);
    return ok;
}
