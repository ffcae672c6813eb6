// Lets a model leave as ONNX.
#include "api/origin.h"
#include "api/settings.h"
#include "base/ledger.h"
#include "export/onnx.h"

static bool choose_path(const Trainer *trainer, const char *asked, Path *path) {
    const char *weights = weights_file(trainer);
    if (asked && (same_file(asked, weights) || same_file(asked, config_path(trainer->network->config))))
        return fail("%s: the model would replace a file that it is made from; choose a name that ends in .onnx", asked);
    if (asked)
        return is_no_model(asked) && path_format(path, "%s", asked);
    return path_format(path, "%.*s.onnx", (int)(path_extension(weights) - weights), weights) &&
           claim_file(path->text, "choose a name with --out");
}

TrainerStatus trainer_export(Trainer *trainer, const char *path, bool with_resize, const char **written) {
    *written = trainer->result_path.text;
    if (!begin_network_call(trainer) || !load_inference_weights(trainer) || !find_class_names(trainer) ||
        !choose_path(trainer, path, &trainer->result_path))
        return TRAINER_ERROR;
    if (with_resize && trainer->hyper.tiling.count)
        return status_of(fail("this model sees tiles, so it cannot take a whole picture; leave --with-resize out"));
    MapOptions options = map_options(trainer);
    OnnxModel model = {.network = trainer->network,
                       .parameters = engine_array(&trainer->engine, STATE_PARAMETERS),
                       .names = &trainer->names,
                       .input = input_shape(trainer),
                       .with_resize = with_resize,
                       .threshold = options.confidence_threshold,
                       .thresholds = options.thresholds,
                       .nms = options.nms};
    return status_of(onnx_write(&model, *written));
}
