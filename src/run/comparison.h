// Several runs side by side, from their records.
#pragma once

// Returns them as JSON text, to be freed. It also writes a page, unless `page` is NULL.
char *compare_runs(const char *const *paths, int count, const char *page);
