// A prediction as rows of a CSV file.
#pragma once

#include "trainer.h"

// A row for each box or answer, or with `counts` one row with a column for each class. To be freed.
char *prediction_rows(const TrainerPrediction *prediction, bool counts, bool with_heading);
