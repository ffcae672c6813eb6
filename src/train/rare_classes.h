// A network learns the few images of a rare class by heart, however often it sees them. It then gives that class too
// small a share of new images, so the class's bias is raised after the last step.
#pragma once

#include "train/step.h"

// Gives the rise, or takes it back so that a longer run does not get it twice.
bool favour_rare_classes(const Workload *work, bool wanted, int64_t *is_favoured);
