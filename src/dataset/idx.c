#include "dataset/idx.h"

#include "base/memory.h"
#include "base/string_list.h"
#include "base/text.h"
#include "image/decoder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { IDX_UNSIGNED_BYTE = 8, MAX_IDX_RANK = 4, MAX_DEFLATE_RATIO = 1032 };

bool is_idx_file(const char *path) {
    struct stat status; // Looking into a pipe would use up its first bytes.
    gzFile file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? gzopen(path, "rbe") : NULL;
    if (!file)
        return false;
    uint8_t magic[3];
    bool is_idx = gzread(file, magic, 3) == 3 && magic[0] == 0 && magic[1] == 0 && magic[2] >= IDX_UNSIGNED_BYTE;
    gzclose(file);
    return is_idx;
}

static bool cut_short(void) {
    return fail("the file is cut short or damaged; copy or download it again");
}

static bool read_header(Idx *idx, gzFile file) {
    uint8_t word[4];
    if (gzread(file, word, 4) != 4)
        return cut_short();
    int rank = word[3];
    if (word[0] != 0 || word[1] != 0 || word[2] != IDX_UNSIGNED_BYTE || rank < 1 || rank == 2 || rank > MAX_IDX_RANK)
        return fail("this is not an IDX file of 8-bit images or labels; save it as MNIST's files are");
    uint64_t sizes[MAX_IDX_RANK] = {1, 1, 1, 1};
    for (int i = 0; i < rank; i++) {
        if (gzread(file, word, 4) != 4)
            return cut_short();
        sizes[i] = read_unsigned(word, 4, true);
    }
    if (sizes[0] < 1 || sizes[0] > MAX_STRINGS)
        return fail("the file has %zu items; the limits are 1 and %d", (size_t)sizes[0], MAX_STRINGS);
    if (sizes[3] != 1 && sizes[3] != 3)
        return fail("the images have %zu channels; give 1 or 3, as the last dimension", (size_t)sizes[3]);
    if (!image_size_ok((int64_t)sizes[2], (int64_t)sizes[1]))
        return false;
    idx->count = (int)sizes[0];
    idx->height = (int)sizes[1];
    idx->width = (int)sizes[2];
    idx->channels = (int)sizes[3];
    idx->item_bytes = sizes[1] * sizes[2] * sizes[3];
    idx->header_bytes = 4 + 4 * (size_t)rank;
    return true;
}

static bool read_body(Idx *idx, gzFile file) {
    size_t bytes = idx->item_bytes * (size_t)idx->count;
    struct stat status;
    if (fstat(idx->descriptor, &status) != 0)
        return fail("cannot read: %s", strerror(errno));
    if (gzdirect(file))
        return (size_t)status.st_size >= idx->header_bytes + bytes || cut_short();
    if (bytes > MAX_INFLATED_IDX_BYTES)
        return fail("uncompressed it has %s, above the limit of %s; gunzip it, and it will be read from the disk",
                    format_bytes((double)bytes).text, format_bytes(MAX_INFLATED_IDX_BYTES).text);
    if (bytes / MAX_DEFLATE_RATIO > (size_t)status.st_size)
        return cut_short();
    idx->memory = allocate(bytes + IMAGE_SLACK, 1);
    if (!idx->memory)
        return false;
    // Asking for a byte more makes zlib reach the checksum.
    size_t inflated = 0;
    int code;
    for (int count; (count = gzread(file, idx->memory + inflated, (unsigned)MIN(bytes + 1 - inflated, INT32_MAX))) > 0;)
        inflated += (size_t)count;
    gzerror(file, &code);
    return (inflated >= bytes && code == Z_OK) || cut_short();
}

Idx *idx_open(const char *path) {
    Idx *idx = allocate(1, sizeof *idx);
    if (!idx)
        return NULL;
    idx->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    gzFile file = idx->descriptor >= 0 ? gzopen(path, "rbe") : NULL;
    bool ok = file ? path_format(&idx->path, "%s", path) && read_header(idx, file) && read_body(idx, file)
                   : fail("cannot open: %s; check the path", strerror(errno));
    if (file)
        gzclose(file);
    if (ok)
        return idx;
    error_set("%s: %s", path, error_message());
    idx_close(idx);
    return NULL;
}

void idx_close(Idx *idx) {
    if (!idx)
        return;
    if (idx->descriptor >= 0)
        close(idx->descriptor);
    free(idx->memory);
    free(idx);
}

bool idx_read(const Idx *idx, int first, int count, uint8_t *bytes) {
    size_t start = idx->item_bytes * (size_t)first, size = idx->item_bytes * (size_t)count;
    if (idx->memory) {
        memcpy(bytes, idx->memory + start, size);
        return true;
    }
    return read_exactly(idx->descriptor, bytes, size, idx->header_bytes + start) ||
           fail("%s: %s", idx->path.text, error_message());
}

void idx_read_ahead(const Idx *idx, int item) {
    size_t start = idx->header_bytes + idx->item_bytes * (size_t)item;
    (void)posix_fadvise(idx->descriptor, (off_t)start, (off_t)idx->item_bytes, POSIX_FADV_WILLNEED); // only advice
}

static bool find_labels(const char *images, Path *labels) {
    if (!path_format(labels, "%s", images))
        return false;
    char *name = labels->text + (path_name(images) - images), *word = strstr(name, "images");
    if (!word)
        return fail("%s: cannot tell where its labels are; name the two files as MNIST does, such as "
                    "train-images-idx3-ubyte and train-labels-idx1-ubyte",
                    images);
    for (const char *letter = "labels"; *letter; letter++)
        *word++ = *letter;
    char *rank = strstr(word, "idx");
    if (rank && (rank[3] == '3' || rank[3] == '4'))
        rank[3] = '1';
    if (path_exists(labels->text))
        return true;
    Path same = *labels;
    bool gzipped = strcmp(path_extension(same.text), ".gz") == 0;
    return (path_format(labels, "%.*s%s", (int)strlen(same.text) - 3 * gzipped, same.text, gzipped ? "" : ".gz") &&
            path_exists(labels->text)) ||
           fail("%s: its labels are missing; put them in %s", images, same.text);
}

Idx *idx_open_labels(const Idx *images) {
    Path path;
    Idx *labels = find_labels(images->path.text, &path) ? idx_open(path.text) : NULL;
    if (!labels || (labels->item_bytes == 1 && labels->count == images->count))
        return labels;
    error_set("%s: it has %d items of %zu bytes, but the %d images of %s need a byte each; use the matching file",
              path.text, labels->count, labels->item_bytes, images->count, images->path.text);
    idx_close(labels);
    return NULL;
}
