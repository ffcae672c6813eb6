// The networks that --from can name. Their cfgs are built into the library, so no file has to be found at run time.
#pragma once

#include "base/string_list.h"
#include "new/download.h"

typedef struct {
    const char *name;
    bool detector;
    const char *cfg_name, *cfg_text;
    const Download *weights; // NULL for a network that starts from random values
} Model;

enum { COCO_CLASSES = 80 };
bool add_coco_names(Strings *names);

bool is_model_name(const char *name);
const char *model_names(void); // for a message
// `name` may be NULL for the default. NULL if there is no such network for this kind of data.
const Model *find_model(const char *name, bool detector);
