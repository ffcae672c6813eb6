// The labels that are probably wrong, since a model that never saw their images is sure of something else.
#pragma once

#include "report/mistakes.h"

// Collects those of one fold, and on closing puts the worst into its JSON, as rows and as pictures.
typedef struct Suspects Suspects;

Suspects *suspects_open(const Split *split, const Strings *names, int fold_number, cJSON *fold);
MistakeHandler suspects_offer;
bool suspects_close(Suspects *suspects);

// Ranks those of all the folds. The page also shows the figures that it is given.
bool suspects_write(const cJSON *folds, cJSON *figures, const char *page, const char *table);
