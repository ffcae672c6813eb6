// What a Trainer holds, and the steps that its calls share.
#ifndef TRAIN_CONTEXT_H
#define TRAIN_CONTEXT_H

#include "api/options.h"
#include "runtime/engine.h"
#include "train/hyperparameters.h"
#include "trainer.h"

struct Trainer {
    Options options;
    double created; // on clock_seconds(): the walltime counts from here
    Engine engine;
    Network *network;
    Recipe recipe;
    char *weights_path;
    bool weights_ready; // The device holds a whole network's weights, read or trained.
    uint64_t seen;      // the images that they were trained on
    Strings names;      // of the classes, once they are known
    struct Predictor *predictor;
    bool warned_of_budget;

    // Results that were handed out. `owned` is for the arrays of whichever call came last.
    TrainerInfo info;
    TrainerScore score;
    TrainerRun run;
    TrainerPlan plan;
    TrainerTiming timing;
    TrainerAnchors anchors;
    Path folder, base, result_path;
    char verdict[1024];
    void *owned[4];
    int owned_count;
};

static inline TrainerStatus status_of(bool ok) {
    return ok ? TRAINER_OK : TRAINER_ERROR;
}

// The first step of a call: sizes the team, opens the device and drops the last call's results.
bool begin_call(Trainer *trainer);
// The same for a call that runs the network, which needs a cfg with a head.
bool begin_network_call(Trainer *trainer);
// Zeroed memory for a result, which lasts until the next call.
void *allocate_result(Trainer *trainer, size_t count, size_t size);

int thread_budget(const Trainer *trainer);
const char *thread_source(const Trainer *trainer);
size_t memory_limit(const Trainer *trainer);
const char *memory_source(const Trainer *trainer);

// First weights from the seed, overlaid with the weights file if there is one, which may be a backbone.
bool load_training_weights(Trainer *trainer, WeightsInfo *info);
// Unless the device holds weights already, reads a whole file.
bool load_inference_weights(Trainer *trainer);
bool save_weights(Trainer *trainer, const char *path);

// From the "data" option, else from the .data file beside the cfg.
bool find_data(const Trainer *trainer, Path *path);
DataRequest data_request(const Trainer *trainer, bool train, bool valid);
// Also takes its class names.
Data *open_data(Trainer *trainer, bool train, bool valid);
// Where a run's files go. `data` may be NULL.
const char *run_folder(const Trainer *trainer, const Data *data);
InputShape input_shape(const Trainer *trainer);

// trainer_predict() keeps its plan from call to call; this drops it.
void predictor_close(Trainer *trainer);

void send_progress(const TrainerProgress *progress);
// While ranks set up they would all warn alike, so only the first is heard. From here on each has its own images.
void hear_all_ranks(void);

#endif
