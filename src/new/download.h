// Fetches published weights into the user's cache, with curl. Nothing else in trainer uses the network.
#pragma once

#include "base/files.h"

typedef struct {
    const char *repository, *revision; // on Hugging Face, which holds a model.safetensors
    const char *sha256;
    size_t bytes;
    const char *licence;
    const char *release_file; // If there is one, the repository is on GitHub, and the revision is a release.
} Download;

// Gives the file's path in the cache, and downloads it first if it is not there. Its SHA-256 is checked every time.
bool fetch_weights(const Download *download, Path *path);
