#pragma once

#include "backends/backend.h"

extern const Backend cpu_backend;
