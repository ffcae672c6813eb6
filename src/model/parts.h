// Cuts a batch of inference into parts, each of which one worker takes through the network alone.
#pragma once

#include "model/arena.h"
#include "model/network.h"

// For a plan whose tensors have their places. It gives no parts where the whole team on each node would be faster.
Parts choose_parts(const Plan *plan, const Network *network);
// Packs the plan's allocations again, for its parts. `spare` is one of them that holds nothing.
bool pack_parts(Plan *plan, Allocation *allocations, int count, Allocation *spare);
