// A state array in the host's memory, for work on weights that needs no device.
#pragma once

#include "backends/backend.h"

// `values` has the network's parameter_count floats, and stays the caller's.
StateArray host_array(float *values);
