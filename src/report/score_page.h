// A score as a page shows it: for each class, as curves, and with pictures of the worst mistakes.
#pragma once

#include "dataset/data.h"
#include "report/mistakes.h"
#include "trainer.h"

typedef struct {
    const TrainerScore *score;
    const Mistakes *mistakes;
    const Split *split;
} ScoreView;

// The most memory that a page takes while it is written. `data` may be NULL.
size_t report_bytes(int classes, const Data *data);
// Adds "score" to a page's figures, without the mistakes, and returns it.
cJSON *add_score_figures(cJSON *figures, const TrainerScore *score);
// The page of `eval --save`.
bool write_score_page(const char *path, const ScoreView *view, const char *weights, const char *data);
