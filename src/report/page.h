// Self-contained pages: the template, which draws whatever figures are put into it as JSON.
#pragma once

#include "base/json.h"

// Every page has this, before its figures.
#define PAGE_MARK "<script type=\"application/json\" id=\"figures\">"

bool page_write(const char *path, const cJSON *figures);
