#include "loader/store.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
#include "dataset/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALWAYS_TOLERATED = 10, ALLOCATOR_OVERHEAD = 24, SMALL_IDX_BYTES = 256 << 20 };

Worker *workers_open(void) {
    return allocate_aligned(MAX_THREADS * sizeof(Worker));
}

void workers_close(Worker *workers) {
    for (int i = 0; workers && i < MAX_THREADS; i++) {
        decoder_free(&workers[i].decoder);
        free(workers[i].canvas.bytes);
        free(workers[i].rows.bytes);
    }
    free(workers);
}

bool split_in_memory(const Split *split, int channels) {
    const Idx *idx = split->idx;
    return idx && idx->memory && idx->channels == channels;
}

bool store_open(Store *store, const Split *split, int channels, size_t cache_budget) {
    *store = (Store){.split = split, .cache_budget = cache_budget, .witness = -1};
    store->states = allocate((size_t)split->size, sizeof *store->states);
    if (!store->states || cache_budget == 0 || split_in_memory(split, channels))
        return store->states != NULL;
    store->cached = allocate((size_t)split->size, sizeof *store->cached);
    return store->cached != NULL;
}

void store_close(Store *store) {
    for (int i = 0; store->cached && i < store->split->size; i++)
        free(store->cached[i]);
    free(store->cached);
    free(store->states);
}

static bool read_idx_image(const Idx *idx, Worker *worker, int item, int channels, Image *image) {
    Decoder *decoder = &worker->decoder;
    *image = (Image){idx->width, idx->height, idx->channels, NULL};
    if (idx->memory) {
        image->pixels = idx->memory + idx->item_bytes * (size_t)item;
    } else {
        double start = clock_seconds();
        if (!decoder_reserve(decoder, &decoder->file, idx->item_bytes))
            return false;
        errno = 0;
        if (!idx_read(idx, item, 1, decoder->file.bytes)) {
            decoder->read_error = errno;
            return false;
        }
        image->pixels = decoder->file.bytes;
        worker->usage.read_seconds += clock_seconds() - start;
        worker->usage.images_read++;
        worker->usage.bytes_read += idx->item_bytes;
    }
    return image->channels == channels || decoder_convert(decoder, image, channels);
}

// The file is read whole before decoding starts, so all waiting for the disk counts as reading.
static bool read_image_file(const Split *split, Worker *worker, int index, const DecodeTarget *target, Image *image) {
    Decoder *decoder = &worker->decoder;
    double start = clock_seconds();
    const Entry *entry = split_entry(split, index);
    Path path = split_path(split, index);
    bool ok = decoder_read(decoder, path.text);
    double read = clock_seconds();
    worker->usage.read_seconds += read - start;
    if (ok) {
        DecodeTarget own = *target;
        own.range = split->index->range;
        worker->usage.images_read++;
        worker->usage.bytes_read += decoder->file_size;
        ok = decode_image(decoder, decoder->file.bytes, decoder->file_size, &own, image);
        warn_if_flattened(decoder, path.text);
        worker->usage.decode_seconds += clock_seconds() - read;
    } else if (entry->line && decoder->read_error == ENOENT) {
        const char *why = why_no_image_path(path.text);
        return fail("%s: %s (%s:%d)", path.text, why ? why : error_message(),
                    strings_at(&split->index->lists, entry->list), entry->line);
    }
    return ok || fail("%s: %s", path.text, error_message());
}

bool read_split_image(const Split *split, Worker *worker, int index, const DecodeTarget *target, Image *image) {
    decoder_release(&worker->decoder);
    worker->decoder.starved = false;
    worker->decoder.read_error = 0;
    const Idx *idx = split->idx;
    bool ok = idx ? read_idx_image(idx, worker, split_entry(split, index)->image, target->channels, image)
                  : read_image_file(split, worker, index, target, image);
    if (!ok || !target->antialias)
        return ok;
    double start = clock_seconds();
    ok = shrink_to_target(&worker->decoder, target, image);
    worker->usage.decode_seconds += clock_seconds() - start;
    return ok;
}

size_t cache_cost(const Image *image) {
    return sizeof *image + image_bytes(image) + IMAGE_SLACK + ALLOCATOR_OVERHEAD;
}

// Nothing is ever evicted: under a shuffle every image is as likely to come next, so no other choice would hit more.
static void remember(Store *store, int index, const Image *image) {
    size_t cost = cache_cost(image), used = store->cache_bytes;
    do {
        if (cost > store->cache_budget - used) {
            store->cache_full = true;
            return;
        }
    } while (!atomic_compare_exchange_weak(&store->cache_bytes, &used, used + cost));
    Image *copy = malloc(cost - ALLOCATOR_OVERHEAD), *absent = NULL;
    if (copy) {
        *copy = *image;
        copy->pixels = memcpy(copy + 1, image->pixels, image_bytes(image) + IMAGE_SLACK);
        if (atomic_compare_exchange_strong(&store->cached[index], &absent, copy))
            return;
    }
    free(copy); // Another worker was first, or memory is short. Either way the run can go on.
    store->cache_bytes -= cost;
}

static Fetch skip(Store *store, int index, unsigned char state) {
    int size = store->split->size;
    if (atomic_exchange(&store->states[index], state) < FILE_BROKEN)
        warn("%s (skipped; %d so far)", error_message(), ++store->broken_count);
    int count = store->broken_count;
    if (count < size && count <= MAX(ALWAYS_TOLERATED, size / 100))
        return FETCH_BROKEN;
    error_set("%s: %d of %d images cannot be read, which is %s; `trainer check` lists them", store->split->source,
              count, size, count < size ? "past the limit of 1%" : "all of them");
    lasting_failure();
    return FETCH_FAILED;
}

static Fetch read_patiently(Store *store, Worker *worker, int index, const DecodeTarget *target, Image *image) {
    Absence absence = {store->split, index, .was_there = target->known_valid};
    while (!read_split_image(store->split, worker, index, target, image)) {
        decoder_release(&worker->decoder);
        if (worker->decoder.starved)
            return FETCH_FAILED;
        if (!worker->decoder.read_error)
            return skip(store, index, FILE_BROKEN);
        double start = clock_seconds();
        // A folder also lists links that lead nowhere.
        struct stat link;
        absence.was_there |=
            !split_entry(store->split, index)->line && lstat(split_path(store->split, index).text, &link) != 0;
        absence.since = absence.since > 0 ? absence.since : start;
        absence.error = worker->decoder.read_error;
        absence.witness = store->witness;
        AbsenceVerdict verdict = judge_absence(&absence, store->patience);
        worker->usage.read_seconds += clock_seconds() - start;
        if (verdict != ABSENCE_RETRY)
            return verdict == ABSENCE_OF_FILE ? skip(store, index, absence.error == ENOENT ? FILE_ABSENT : FILE_BROKEN)
                                              : FETCH_FAILED;
    }
    if (store->witness < 0 || absence.since > 0)
        store->witness = index;
    return FETCH_DONE;
}

Fetch store_fetch(Store *store, Worker *worker, int index, DecodeTarget target, Image *image) {
    bool caching = store->cached && target.least_width > 0;
    const Image *cached = caching ? store->cached[index] : NULL;
    if (cached) {
        *image = *cached;
        worker->usage.cache_hits++;
        return FETCH_DONE;
    }
    unsigned char state = store->states[index];
    if (state == FILE_ABSENT && path_exists(split_path(store->split, index).text)) { // It has come back.
        store->broken_count -= atomic_compare_exchange_strong(&store->states[index], &state, FILE_UNREAD);
        state = FILE_UNREAD;
    }
    if (state >= FILE_BROKEN)
        return skip(store, index, state);
    target.known_valid = state == FILE_VALID;
    caching = caching && !store->cache_full;
    if (caching)
        target.find_window = NULL;
    Fetch fetch = read_patiently(store, worker, index, &target, image);
    if (fetch != FETCH_DONE)
        return fetch;
    if (state == FILE_UNREAD)
        atomic_compare_exchange_strong(&store->states[index], &state, FILE_VALID);
    if (caching)
        remember(store, index, image);
    return FETCH_DONE;
}

// A small IDX file is soon all in the kernel's cache, and then asking costs as much as reading.
bool store_reads_ahead(const Store *store) {
    const Idx *idx = store->split->idx;
    return !idx || (!idx->memory && idx->item_bytes * (size_t)idx->count > SMALL_IDX_BYTES);
}

void store_read_ahead(const Store *store, Worker *worker, int index) {
    const Idx *idx = store->split->idx;
    if ((store->cached && store->cached[index]) || store->states[index] >= FILE_BROKEN)
        return;
    double start = clock_seconds();
    if (idx) {
        idx_read_ahead(idx, split_entry(store->split, index)->image);
    } else {
        int descriptor = open(split_path(store->split, index).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor >= 0) { // Any fault is reported when the image is read.
            (void)posix_fadvise(descriptor, 0, 0, POSIX_FADV_WILLNEED);
            close(descriptor);
        }
    }
    worker->usage.read_seconds += clock_seconds() - start;
}
