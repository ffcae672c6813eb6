// What trainer_set() sets. One table describes each option, for the library and for the program's help.
#pragma once

#include "backends/backend.h"
#include "base/string_list.h"

typedef struct {
    int threads;   // 0 takes the grant's
    size_t memory; // likewise
    char *device;  // NULL for auto
    Precision precision;
    char *data, *out, *trace;
    uint64_t seed;
    Strings overrides;

    double walltime, checkpoint_every; // seconds
    int keep_every, patience;
    int validate_every; // steps; 0 never validates, and -1 goes by epochs
    double validate_epochs;
    bool fresh;
    bool darknet; // Name, keep and resume a run's files by darknet's rules.

    double thresh, iou_thresh;
    int points, top;
    bool letter_box;

    int steps;
    bool layers;
} Options;

Options default_options(void);
bool options_set(Options *options, const char *name, const char *value);
double options_get(const Options *options, const char *name);
void options_free(Options *options);
