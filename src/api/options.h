// What trainer_set() sets. One table describes each option, for the library and for the program's help.
#pragma once

#include "report/filing.h"
#include "train/run.h"

typedef struct {
    int threads;   // 0 takes what was granted
    size_t memory; // likewise
    char *device;  // NULL for auto
    Precision precision;
    char *data;
    uint64_t seed;
    Strings overrides;

    RunSettings run;    // Options set a part of it, and settings.c the rest.
    int validate_every; // steps; 0 never validates, and -1 goes by epochs
    double validate_epochs;
    bool darknet; // Name, keep and resume a run's files by darknet's rules.
    bool letter_box, tile, has_thresh;
    Scored scored;
    int folds;
    bool all;       // Score all the images of data that has no validation part.
    double epochs;  // 0 keeps the cfg's schedule
    ImageSize size; // of a new network; zeros let the data decide

    FilingFolders filing;
    bool explain;

    int steps;
    bool layers;
} Options;

Options default_options(void);
bool options_set(Options *options, const char *name, const char *value);
double options_get(const Options *options, const char *name);
void options_free(Options *options);
