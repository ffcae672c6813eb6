// What a run says before its first step.
#pragma once

#include "report/snapshot.h"

void announce_run(const RunFacts *facts, bool random_size, bool with_layers);
