// Self-contained pages: the template, which draws whatever figures are put into it as JSON.
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H

#include <cjson/cJSON.h>
#include <stdbool.h>

bool page_write(const char *path, const cJSON *figures);
// The figures of a page that was written earlier, to be deleted; NULL if it has none.
cJSON *page_read(const char *path);

#endif
