// The registry of devices. It opens the one that the user asked for, and never another one silently.
#pragma once

#include "runtime/engine.h"

bool is_device_name(const char *name); // "auto", a kind such as "cpu" or "cuda", or a GPU such as "cuda:1"
// Without a number in the name, a node's ranks take its GPUs in turn. Close the engine even after a failure.
bool engine_open(Engine *engine, const char *name, Precision precision, int local_rank);
void engine_close(Engine *engine);
