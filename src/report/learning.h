// The verdict on learning: whether a run's model is any good, and what to try next. docs/results.md has the rules.
#pragma once

#include "report/history.h"

typedef struct {
    bool detector;
    int images;        // for validation; 0 without any
    double commonest;  // a classifier's share of those that the commonest class has
    double least_loss; // Label smoothing keeps the training loss above this.
} Yardstick;

// Returns it as a word, and writes it as sentences. Both are empty for a run without a step.
const char *judge_learning(const History *history, Yardstick yardstick, char *text, size_t capacity);
// The same word as one that was read from a file, in memory that lasts. Any other gives "".
const char *learning_word(const char *word);
