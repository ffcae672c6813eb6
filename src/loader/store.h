// Fetches a split's decoded images, from memory where it can. It keeps the cache, the broken images and the times.
#pragma once

#include "dataset/index.h"
#include "image/read.h"
#include "loader/options.h"
#include "loader/outage.h"

#include <stdatomic.h>

// What one of the team's workers keeps for itself. The alignment keeps workers off each other's cache lines.
typedef struct {
    _Alignas(64) Decoder decoder;
    Buffer canvas, rows;
    LoaderUsage usage;
    struct {
        Image image;
        int index;
        float spread[2];
    } held; // what it fetched last for training
} Worker;

enum { FILE_UNREAD, FILE_VALID, FILE_BROKEN, FILE_ABSENT };

typedef struct {
    const Split *split;
    _Atomic(Image *) *cached; // NULL without a cache
    size_t cache_budget;
    atomic_size_t cache_bytes;
    atomic_bool cache_full;
    atomic_uchar *states; // of each image's file
    atomic_int broken_count;
    atomic_int witness; // an image that has been read, or -1
    Patience patience;
} Store;

typedef enum { FETCH_DONE, FETCH_BROKEN, FETCH_FAILED } Fetch; // Only a failure records an error.

bool store_open(Store *store, const Split *split, int channels, size_t cache_budget);
void store_close(Store *store);

// The pixels last until the worker's next fetch, or decoder_release(), which must follow.
// Targets that have a size share the cache, so must have the same one.
Fetch store_fetch(Store *store, Worker *worker, int index, DecodeTarget target, Image *image);
// Asks the kernel for an image that will soon be fetched, where store_reads_ahead() says that this is of use.
bool store_reads_ahead(const Store *store);
void store_read_ahead(const Store *store, Worker *worker, int index);

// One image, with no cache and no memory of failures. The error names the file.
bool read_split_image(const Split *split, Worker *worker, int index, const DecodeTarget *target, Image *image);
// Whether the split's images can be used where they lie in memory.
bool split_in_memory(const Split *split, int channels);
// What an image takes of the cache.
size_t cache_cost(const Image *image);

// One for each worker that a team can have.
Worker *workers_open(void);
void workers_close(Worker *workers);
