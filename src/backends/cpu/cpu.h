#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "backends/backend.h"

extern const Backend cpu_backend;

#endif
