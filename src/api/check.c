// Finds now what would end a job later.
#include "api/bench.h"
#include "api/origin.h"
#include "api/settings.h"
#include "api/train.h"
#include "base/memory.h"
#include "base/text.h"
#include "eval/anchors.h"
#include "loader/range.h"
#include "report/pictures.h"
#include "runtime/device_check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

// Three weights files, and three checkpoints of at least two arrays while they are rotated.
enum { WEIGHTS_COPIES_ON_DISK = 9 };

typedef struct {
    Trainer *trainer;
    Data *data;
    Stepper stepper;
    Strings faults;
    bool out_of_memory;
    Loader *loader;
    DeviceCheckResult gpu;
} Check;

// A part that fails adds its error to the faults, and the check goes on.
static bool passes(Check *check, bool ok) {
    check->out_of_memory |= !ok && !strings_add(&check->faults, error_message());
    return ok;
}

// Without making the folder: its nearest existing parent answers for it.
static bool has_room(const char *folder, double bytes) {
    Path place;
    if (!path_format(&place, "%s", folder))
        return false;
    while (!path_exists(place.text) && strcmp(place.text, path_folder(place.text).text) != 0)
        place = path_folder(place.text);
    if (!is_folder(place.text) || access(place.text, W_OK | X_OK) != 0)
        return fail("%s: cannot write in %s: %s; choose another folder with --out", folder, place.text,
                    strerror(is_folder(place.text) ? errno : ENOTDIR));
    struct statvfs disk;
    double room = statvfs(place.text, &disk) == 0 && disk.f_blocks ? (double)disk.f_bavail * disk.f_frsize : INFINITY;
    return room >= bytes ||
           fail("%s: the run's files need %s, and %s is free; free some space, or choose another --out", folder,
                format_bytes(bytes).text, format_bytes(room).text);
}

static bool can_trace(const char *path) {
    return (!is_folder(path) && access(path_folder(path).text, W_OK | X_OK) == 0) ||
           fail("%s: cannot write the trace there; choose a folder that exists and that you may write to", path);
}

static bool load_start_weights(Trainer *trainer) {
    const char *path;
    return find_start_weights(trainer, &path) &&
           engine_load_weights(&trainer->engine, &trainer->budget, trainer->options.seed, path, true,
                               &(WeightsInfo){0});
}

static bool fill_batch(void *context, const Plan *plan, const Batch *lent) {
    const Check *check = context;
    const Network *network = check->trainer->network;
    TrainingBatch batch = {0, plan->batch, plan->width, plan->height, lent->bytes, lent->truths, lent->truth_counts, 0};
    if (!check->loader)
        load_random(&batch, &check->stepper.loader_options, network->classes, network->detector, 0);
    return !check->loader || load_training(check->loader, &batch);
}

static bool compare_with_cpu(Check *check) {
    Trainer *trainer = check->trainer;
    const Stepper *stepper = &check->stepper;
    DeviceCheckRequest request = {&trainer->engine, request_for(stepper, 0),
                                  trainer->budget.memory - stepper->memory.host, fill_batch, check};
    check->loader = stepper->work.data ? loader_open(stepper->work.data->train, &stepper->loader_options) : NULL;
    bool ok = (check->loader || !stepper->work.data) && check_device(&request, &check->gpu);
    loader_close(check->loader);
    if (ok)
        note("the GPU agrees with the CPU in %s, where an error of %g is allowed",
             trainer->engine.info.rules.element == ELEMENT_F16 ? "mixed precision" : "fp32", check->gpu.tolerance);
    if (check->gpu.images > 0 && check->gpu.images < request.request.batch)
        note("the GPU was compared with the CPU on %d of a pass's %d images, since the host has memory for no more",
             check->gpu.images, request.request.batch);
    return ok;
}

static void find_faults(Check *check, const char *preview) {
    Trainer *trainer = check->trainer;
    const Options *options = &trainer->options;
    DataRequest request = training_request(trainer);
    Path path;
    bool valid = passes(check, find_data(trainer, &path));
    Data *data = check->data = valid ? data_index(path.text, &request, &check->faults) : NULL;
    valid = valid &&
            passes(check, data && split_for_training(trainer, data, NULL) && check_images(data, &check->faults) &&
                              list_copies(data, &trainer->copies)) &&
            check->faults.count == 0;
    if (valid) {
        fit_to_data(trainer, check->data);
        passes(check, check_range(&data->index, config_path(trainer->network->config)));
        Shape input = trainer->network->input;
        if (trainer->network->detector && !trainer->hyper.tiling.count) {
            warn_of_poor_anchors(trainer->network, check->data->train, options->seed);
            warn_of_small_boxes(check->data->train, (ImageSize){input.w, input.h});
        }
    }
    bool fits = passes(check, stepper_plan(&check->stepper, workload(trainer, valid ? check->data : NULL), true));
    check->stepper.work.fixed_size = true; // With `random`, memory goes by the largest size, and time by the cfg's.
    bool loaded = passes(check, load_start_weights(trainer));
    if (valid && fits && loaded) // What is left to find is a checkpoint or a flag that does not go with the run.
        passes(check, can_start_run(trainer, data));
    passes(check, has_room(run_folder(trainer, check->data),
                           WEIGHTS_COPIES_ON_DISK * (double)weights_array_bytes(trainer->network)));
    passes(check, !options->run.trace || can_trace(options->run.trace));
    if (valid && preview)
        passes(check, write_preview(check->data, &check->stepper.loader_options, trainer->network, preview));
    else if (preview)
        warn("%s is not drawn until the problems in the data are fixed", preview);
    trainer->timing = (TrainerTiming){.images_per_second = NAN, .run_seconds = NAN};
    bool trusted = !fits || !loaded || !trainer->engine.info.asynchronous || passes(check, compare_with_cpu(check));
    if (fits && loaded && trusted)
        passes(check, time_training(trainer, &check->stepper, true));
}

static bool count_classes(Check *check, TrainerCheck *result) {
    Data *data = check->data;
    size_t count = (size_t)data->classes;
    TrainerClassCount *classes = allocate_result(check->trainer, count, sizeof *classes);
    int64_t *counts = classes ? allocate(2 * count, sizeof *counts) : NULL;
    if (!counts)
        return false;
    if (data->train)
        split_count_classes(data->train, data->classes, counts);
    if (data->valid)
        split_count_classes(data->valid, data->classes, counts + count);
    strings_free(&check->trainer->names);
    check->trainer->names = data->names;
    data->names = (Strings){0};
    for (size_t i = 0; i < count; i++)
        classes[i] = (TrainerClassCount){strings_at(&check->trainer->names, (int)i), counts[i], counts[count + i]};
    free(counts);
    result->classes = classes;
    result->class_count = data->classes;
    result->training_images = data->train ? split_size(data->train) : 0;
    result->validation_images = data->valid ? split_size(data->valid) : 0;
    return true;
}

static const TrainerCheck *give_result(Check *check) {
    Trainer *trainer = check->trainer;
    const MemoryPlan *memory = &check->stepper.memory;
    TrainerCheck *result = &trainer->check;
    trainer->faults = check->faults;
    check->faults = (Strings){0};
    const char **faults = strings_array(&trainer->faults);
    *result = (TrainerCheck){
        .fault_count = trainer->faults.count,
        .faults = faults,
        .detector = trainer->network->detector,
        .memory_bytes = memory->host,
        .cache_bytes = memory->full_cache,
        .gpu_bytes = memory->device,
        .images_per_second = trainer->timing.images_per_second,
        .run_seconds = trainer->faults.count == 0 ? trainer->timing.run_seconds : NAN,
        .gpu_error = check->gpu.images > 0 ? check->gpu.error : NAN,
        .graph_replayed = check->gpu.replayed,
        .copies_count = trainer->copies.count,
        .copies = trainer->copies.groups,
    };
    return faults && (!check->data || count_classes(check, result)) ? result : NULL;
}

TrainerStatus trainer_check(Trainer *trainer, const char *preview, const TrainerCheck **result) {
    Check check = {.trainer = trainer};
    *result = NULL;
    if (begin_network_call(trainer) && keep_trained_weights(trainer)) {
        find_faults(&check, preview);
        *result = check.out_of_memory ? NULL : give_result(&check);
    }
    stepper_free(&check.stepper);
    data_close(check.data);
    strings_free(&check.faults);
    return status_of(*result != NULL);
}
