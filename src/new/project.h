// `trainer new`: writes a cfg that fits a data set, its .data file, and the weights that it starts from.
#pragma once

#include "base/files.h"
#include "image/fit.h"
#include "trainer.h"

typedef struct {
    const char *cfg, *data;
    const char *from;    // a shipped network's name or a cfg's path; NULL for the default
    const char *weights; // NULL for the shipped network's own, or for none
    double epochs;       // 0 to have them chosen
    ImageSize size;      // likewise
    uint64_t seed;
} ProjectRequest;

typedef struct {
    TrainerProject result; // points into the paths
    Path cfg, data, weights, split;
} Project;

// Says what it chose. It replaces no file, and after a failure it leaves none.
bool project_create(const ProjectRequest *request, Project *project);
