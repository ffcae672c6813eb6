#pragma once

#include "api/context.h"

// Whether the settings and the run's checkpoint go with this data. It writes nothing.
bool can_start_run(Trainer *trainer, const Data *data);
