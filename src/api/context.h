// What a Trainer holds, and the steps that its calls share.
#pragma once

#include "api/options.h"
#include "eval/predict.h"
#include "loader/check.h"
#include "new/project.h"
#include "train/folds.h"
#include "train/setup.h"

struct Trainer {
    Options options;
    Budget budget;
    bool warned_of_budget;
    Engine engine;
    Network *network;
    Hyperparameters cfg_hyper, hyper; // as the cfg has them, and after the "epochs" option
    char *weights_path;
    char *model_cfg;    // the text of the cfg, if that is from a model file
    RunFlags recalled;  // of the run that is resumed, or that made the weights
    float *thresholds;  // that go with the weights, or NULL
    Path trained_path;  // the file of the weights that the last training left on the device; empty for any others
    bool weights_ready; // The device holds a whole network's weights, read or trained.
    FILE *kept_weights; // Trained weights wait here while the device is used for others.
    uint64_t kept_seen;
    uint64_t seen; // the images that they were trained on
    Strings names; // of the classes, once they are known
    Predictor predictor;
    bool names_found;                       // for prediction
    bool device_changed, overrides_changed; // since the device was opened, and the cfg was read
    int data_top;                           // for the predictor, from the .data file

    // Results that were handed out, by whichever call came last.
    TrainerInfo info;
    TrainerScore score;
    JobSummary summary;
    TrainerPlan plan;
    TrainerCheck check;
    Strings faults;
    CopyList copies;
    TrainerTiming timing;
    TrainerAnchors anchors;
    Path folder, base, start_weights, result_path, best_path, model_path;
    Folds folds;
    Project project;
    char *text;
    void *owned[4];
    int owned_count;
};

static inline TrainerStatus status_of(bool ok) {
    return ok ? TRAINER_OK : TRAINER_ERROR;
}

// With the flags that are recalled, and over them those that were set.
bool read_network(Trainer *trainer, const char *cfg);
// Of the cfg as it is used now.
bool flags_in_use(const Trainer *trainer, RunFlags *flags);
bool has_network(const Trainer *trainer);
// The first step of a call that needs no device: sizes the team, and drops the last call's results.
bool begin_host_call(Trainer *trainer);
// The same, and opens the device.
bool begin_call(Trainer *trainer);
// The same for a call that runs the network, which needs a cfg with a head.
bool begin_network_call(Trainer *trainer);
// Zeroed memory for a result, which lasts until the next call.
void *allocate_result(Trainer *trainer, size_t count, size_t size);
void drop_results(Trainer *trainer);

// Call it before other weights go to the device. Trained ones come back when they are next needed.
bool keep_trained_weights(Trainer *trainer);
void forget_kept_weights(Trainer *trainer);
// Random weights, and over them those of the weights file if there is one. With `training` that may be a backbone.
bool load_weights(Trainer *trainer, bool training, WeightsInfo *info);
// Unless the device holds weights already, reads a whole file.
bool load_inference_weights(Trainer *trainer);

// From the "data" option, else from the .data file beside the cfg, or from the record beside a model file.
bool find_data(const Trainer *trainer, Path *path);
DataRequest data_request(const Trainer *trainer, bool train, bool valid);
// Also takes its class names.
Data *index_data(Trainer *trainer, const DataRequest *request);
// The file that the weights on the device are from, or NULL.
const char *weights_file(const Trainer *trainer);
