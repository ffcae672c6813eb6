// Gives each of a classifier's images its class: from its path, or from an IDX file of labels.
#pragma once

#include "data/catalog.h"

// Both fill the catalog's `truths`. A wrong label adds to `faults` and the work goes on: false is for what stops it.
bool label_from_paths(Catalog *catalog, const Strings *classes, bool by_folder_only, Strings *faults);
bool label_from_idx(Catalog *catalog, int classes, Strings *faults);
// The top folders of a folder's images, in order.
bool classes_from_folders(const Catalog *catalog, Strings *classes);
