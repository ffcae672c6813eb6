#include "base/files.h"

#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_format(Path *path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return fail("%.80s...: the path is longer than the limit of %d bytes", path->text, PATH_MAX - 1);
    return true;
}

bool path_join(Path *path, const char *folder, const char *name) {
    Path whole;
    if (!path_format(&whole, "%s/%s", name[0] == '/' ? "" : folder, name))
        return false;
    char *start = stpcpy(path->text, whole.text[0] == '/' ? "/" : ""), *end = start;
    struct stat status;
    for (char *rest = whole.text, *part; (part = strsep(&rest, "/"));) {
        char *last = (char *)path_name(start);
        if (strcmp(part, "..") == 0 && last[0] && strcmp(last, "..") != 0 &&
            !(lstat(path->text, &status) == 0 && S_ISLNK(status.st_mode)))
            end = stpcpy(last - (last > start), "");
        else if (part[0] && strcmp(part, ".") != 0)
            end = stpcpy(stpcpy(end, end > start ? "/" : ""), part);
    }
    return path->text[0] || path_format(path, ".");
}

static bool resolve(const char *path, Path *resolved) {
    return realpath(path, resolved->text) || fail("%s: cannot find its full path: %s", path, strerror(errno));
}

// The last name is kept even if it is a link, since label files are found by the names of their images' folders.
bool path_from(Path *result, const char *folder, const char *path) {
    Path plain, start, full, relative = {""};
    if (!path_join(&plain, ".", path) || !resolve(path_folder(plain.text).text, &start) ||
        !path_join(&full, start.text, path_name(plain.text)) || !resolve(folder, &plain) ||
        !path_format(&start, "%s/", plain.text) || !path_format(&plain, "%s/", full.text))
        return false;
    size_t shared = 0;
    for (size_t i = 0; start.text[i] && start.text[i] == plain.text[i]; i++)
        shared = start.text[i] == '/' ? i + 1 : shared;
    for (const char *at = start.text + shared; *at; at++)
        append_text(relative.text, sizeof relative.text, "%s", *at == '/' ? "../" : "");
    append_text(relative.text, sizeof relative.text, "%s", plain.text + shared);
    return path_join(result, ".", shared > 1 || path[0] != '/' ? relative.text : full.text);
}

bool path_without_end_slashes(Path *path, const char *folder) {
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    return path_format(path, "%.*s", (int)length, folder);
}

Path path_with_suffix(const char *path, const char *suffix) {
    Path whole;
    (void)path_format(&whole, "%s%s", path, suffix);
    return whole;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_extension(const char *path) {
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

static Path path_between(const char *start, const char *end) {
    Path part;
    snprintf(part.text, sizeof part.text, "%.*s", (int)(end - start), start);
    return part;
}

Path path_folder(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? path_between(path, slash == path ? slash + 1 : slash) : (Path){"."};
}

Path path_stem(const char *path) {
    return path_between(path_name(path), path_extension(path));
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool make_folders(const char *path) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        Path part = path_between(path, end);
        if (mkdir(part.text, 0777) != 0) {
            int cause = errno;
            if (!is_folder(part.text))
                return fail("%s: cannot make the folder: %s", part.text, strerror(cause));
        }
    }
    return true;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

// Not alphasort(), whose order depends on the locale.
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool each_entry(const char *folder, EntryHandler *handle, void *context) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0)
        return fail("%s: cannot list the folder: %s; check the path", folder, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        Path path;
        ok = ok && path_format(&path, "%s/%s", folder, entries[i]->d_name) &&
             handle(context, path.text, entries[i]->d_type);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

static uint8_t *read_open_file(FILE *stream, const char *path, size_t limit, size_t *size) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode)) {
        error_set("%s: this is not a file; check the path", path);
        return NULL;
    }
    *size = (size_t)status.st_size;
    if (*size > limit) {
        error_set("%s: the file is larger than the limit of %s", path, format_bytes((double)limit).text);
        return NULL;
    }
    uint8_t *bytes = allocate(*size + 1, 1);
    if (bytes && fread(bytes, 1, *size, stream) != *size) {
        error_set("%s: cannot read: %s", path,
                  ferror(stream) ? strerror(errno) : "the file became shorter while it was read");
        free(bytes);
        return NULL;
    }
    return bytes;
}

FILE *open_to_read(const char *path) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        error_set("%s: cannot open: %s; check the path", path, strerror(errno));
    return stream;
}

FILE *open_ordinary_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
}

uint8_t *read_file(const char *path, size_t limit, size_t *size) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return NULL;
    uint8_t *bytes = read_open_file(stream, path, limit, size);
    fclose(stream);
    return bytes;
}

bool cannot_write(const char *path) {
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return fail("%s: cannot write: %s; %s", path, strerror(errno),
                full ? "free some space there" : "choose a folder that exists and that you may write to");
}

char *text_written_by(FileWriter *writer, const void *context) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    bool refused = stream && !writer(stream, context), written = stream && !refused && !ferror(stream);
    if (stream && fclose(stream) == 0 && written)
        return text;
    free(text);
    if (!refused)
        error_set("out of memory");
    return NULL;
}
