#include "data/validation.h"

#include "base/memory.h"
#include "data/held_out.h"

#include <stdlib.h>

static bool keep_only(Split *split, const RecordedUses *found, ImageUse use) {
    int *members = allocate((size_t)found->counts[use], sizeof *members), count = 0;
    if (!members)
        return false;
    for (int i = 0; i < split->size; i++)
        if (found->uses[i] == use)
            members[count++] = split_member(split, i);
    free(split->members);
    split->members = members;
    split->size = count;
    return true;
}

// Fine-tuning may start from weights that have seen this run's validation images.
static void warn_of_earlier_training(const Split *valid, const char *record) {
    RecordedUses found;
    if (record_read(record, valid, &found) && found.counts[USE_TRAINED] > 0)
        warn("the starting weights were trained on %d of the %d validation images, as %s says, so the scores will be "
             "too high; keep new images for validation in a val/ folder",
             found.counts[USE_TRAINED], valid->size, record);
    free(found.uses);
}

static void warn_of_tenth(const Split *valid, const DataRequest *request, const char *path) {
    warn("%s has no validation folder, so this scores only %d of its %d images, chosen with seed %llu. Pass --all to "
         "score all of them%s",
         path, valid->size, valid->catalog->size, (unsigned long long)request->seed,
         request->record ? "" : ". These weights have no record of their run, so they may have been trained on some");
}

// Leaves `*valid` NULL for images that the run has never seen.
static bool follow_record(const Split *train, const DataRequest *request, const char *path, Split **valid) {
    RecordedUses found;
    bool ok = record_read(request->record, train, &found);
    int held = found.counts[USE_HELD_OUT];
    if (ok && held > 0) {
        if (held < found.recorded_held_out)
            warn("%s: %d of the %d images that the run held out are missing or have changed, and are not scored", path,
                 found.recorded_held_out - held, found.recorded_held_out);
        *valid = split_open(train->catalog, false);
        ok = *valid && keep_only(*valid, &found, USE_HELD_OUT);
    } else if (ok && found.counts[USE_TRAINED] > 0) {
        ok = fail("%s: this has none of the images that the run held out, and %d of its images have the names of ones "
                  "that the run trained on, as %s says; pass --all to score all of them anyway",
                  path, found.counts[USE_TRAINED], request->record);
    }
    free(found.uses);
    return ok;
}

static bool is_runs_own_split(const Split *train, const DataRequest *request, const char *path) {
    uint64_t fingerprint;
    return split_fingerprint(train, &fingerprint) &&
           (fingerprint == request->fingerprint ||
            fail("%s: these are not the images that the run split, and it has no record of those that it held out; "
                 "restore its images, or pass --all to score all of these",
                 path));
}

bool choose_validation(Split *train, int classes, const DataRequest *request, const char *path, Split **valid) {
    bool scoring = !request->train;
    if (scoring && request->all)
        return (*valid = split_open(train->catalog, false)) != NULL;
    if (scoring && request->record && !follow_record(train, request, path, valid))
        return false;
    if (*valid)
        return true;
    if (!split_hold_out(train, classes, request->seed, valid))
        return false;
    if (scoring && request->fingerprint)
        return is_runs_own_split(train, request, path);
    if (*valid && scoring)
        warn_of_tenth(*valid, request, path);
    else if (*valid && request->record)
        warn_of_earlier_training(*valid, request->record);
    return true;
}
