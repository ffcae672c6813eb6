// Tries whether the system would let OpenMP start more threads.
#pragma once

#include <stdbool.h>

// Starts that many, with the stacks that libgomp would give them, and ends them again.
bool can_start_threads(int count);
