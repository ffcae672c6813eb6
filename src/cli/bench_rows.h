// Results of `bench` are always held as its JSON rows, whether they were just measured or read from a file.
#pragma once

#include "cli/cli.h"

// Marks the row to request on each device: the fewest threads within 5% of its best speed.
void recommend(cJSON *rows);
void print_bench(const cJSON *rows);
// Adds the rows of each file, with its name as their "source".
bool read_saved_rows(const char *const *paths, int count, cJSON *rows);
void print_comparison(const cJSON *rows, const char *const *paths);
