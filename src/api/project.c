// Starts a project from a data set.
#include "api/context.h"

TrainerStatus trainer_new_project(Trainer *trainer, const char *cfg, const char *from, const char *weights,
                                  const TrainerProject **project) {
    const Options *options = &trainer->options;
    *project = &trainer->project.result;
    if (!options->data) {
        error_set("there is no data; name a folder or a .data file with --data");
        return TRAINER_USAGE;
    }
    ProjectRequest request = {cfg, options->data, from, weights, options->epochs, options->size, options->seed};
    return status_of(begin_host_call(trainer) && project_create(&request, &trainer->project));
}
