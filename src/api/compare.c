// Puts several runs side by side.
#include "api/context.h"
#include "run/comparison.h"

TrainerStatus trainer_compare(Trainer *trainer, const char *const *paths, int count, const char *page,
                              const char **json) {
    drop_results(trainer);
    *json = trainer->comparison = compare_runs(paths, count, page);
    return status_of(*json != NULL);
}
