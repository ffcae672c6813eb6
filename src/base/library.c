#include "base/library.h"

#include "base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

// A wheel has its own copies under names of their own, so that it never shares one with another Python package.
#ifndef LIBRARY_PREFIX
#define LIBRARY_PREFIX ""
#endif

void *open_shared_library(const char *name) {
    char file[NAME_MAX];
    snprintf(file, sizeof file, LIBRARY_PREFIX "%s", name);
    return dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

static bool open_library(const Library *library) {
    void *handle = NULL, **table = library->table;
    for (const char *const *file = library->files; *file && !handle; file++)
        handle = open_shared_library(*file);
    bool ok = handle != NULL;
    for (int i = 0; ok && library->symbols[i]; i++)
        ok = (table[i] = dlsym(handle, library->symbols[i])) != NULL;
    if (ok && library->start)
        library->start();
    return ok || fail("reading %s needs %s, which does not load on this machine: %s", library->format, library->need,
                      dlerror());
}

bool library_load(Library *library) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool loaded = library->loaded = library->loaded || open_library(library);
    pthread_mutex_unlock(&lock);
    return loaded;
}

bool library_is_absent(const char *format, const char *need) {
    return fail("this build cannot read %s, which needs %s; run `make setup` and then `make`", format, need);
}
