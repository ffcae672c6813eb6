#include "base/ledger.h"

#include "base/checksum.h"
#include "base/map.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEDGER "/.trainer-files"
enum { LINE_BYTES = NAME_MAX + 48 };

static bool ledger_of(const char *folder, Path *path) {
    return path_format(path, "%s" LEDGER, folder);
}

static void line_of(const char *path, Signature signature, char line[LINE_BYTES]) {
    snprintf(line, LINE_BYTES, "%08" PRIx32 " %" PRIu64 " %.*s\n", signature.checksum, signature.size, NAME_MAX,
             path_name(path));
    for (char *at = line; (at = strchr(at, '\n'))[1];)
        *at = ' ';
}

// One write, so that the lines of two processes do not mix.
static bool append(const char *folder, const char *text, int flags) {
    Path path;
    if (!ledger_of(folder, &path))
        return false;
    int file = open(path.text, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
    if (file < 0 && errno == ENOENT && !flags)
        return true;
    errno = file < 0 ? errno : ENOSPC; // for a short write
    bool ok = file >= 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text);
    return (file >= 0 && close(file) == 0 && ok) || cannot_write(path.text);
}

bool start_ledger(const char *folder) {
    return make_folders(folder) && append(folder, "", O_CREAT);
}

bool note_bytes(const char *path, Signature signature) {
    char line[LINE_BYTES];
    line_of(path, signature, line);
    return append(path_folder(path).text, line, 0);
}

bool read_signature(const char *path, Signature *signature) {
    uint8_t piece[1 << 16];
    FILE *stream = open_ordinary_file(path);
    *signature = (Signature){0};
    for (size_t count; stream && (count = fread(piece, 1, sizeof piece, stream)) > 0; signature->size += count)
        signature->checksum = checksum_add(signature->checksum, piece, count);
    bool ok = stream && !ferror(stream);
    if (stream)
        fclose(stream);
    return ok || fail("%s: cannot read: %s", path, strerror(errno));
}

bool note_draft(const char *path, const char *draft) {
    Path ledger;
    Signature signature;
    return ledger_of(path_folder(path).text, &ledger) &&
           (!path_exists(ledger.text) || (read_signature(draft, &signature) && note_bytes(path, signature)));
}

// The last ledger stays in memory, and only its new lines are read, since a folder may have a million files.
static bool has_line(const char *folder, const char *wanted) {
    static struct {
        Path path;
        off_t read;
        Map lines;
    } last;
    Path path;
    struct stat status;
    FILE *stream = ledger_of(folder, &path) ? open_ordinary_file(path.text) : NULL;
    if (!stream)
        return false;
    if (strcmp(path.text, last.path.text) != 0 || fstat(fileno(stream), &status) != 0 || status.st_size < last.read) {
        map_free(&last.lines);
        last.path = path;
        last.read = 0;
    }
    char line[LINE_BYTES];
    for (bool ok = fseeko(stream, last.read, SEEK_SET) == 0; ok && fgets(line, sizeof line, stream);)
        if ((ok = !feof(stream) && map_put(&last.lines, hash_text(0, line), 0)))
            last.read = ftello(stream);
    fclose(stream);
    return map_get(&last.lines, hash_text(0, wanted)) >= 0;
}

bool is_free_or_own(const char *path) {
    char line[LINE_BYTES];
    Signature signature;
    if (lstat(path, &(struct stat){0}) != 0)
        return true;
    if (!read_signature(path, &signature))
        return false;
    line_of(path, signature, line);
    return has_line(path_folder(path).text, line);
}

// A line that no file's own signature could give.
static bool sign_with_source(const char *path, Signature source, Signature *both) {
    bool ok = read_signature(path, both);
    both->size = hash_number(hash_number(both->size, source.size), source.checksum) | (uint64_t)1 << 63;
    return ok;
}

bool note_source(const char *path, Signature source) {
    Signature both;
    return sign_with_source(path, source, &both) && note_bytes(path, both);
}

bool has_other_source(const char *path, Signature source) {
    char line[LINE_BYTES];
    Signature both;
    if (!sign_with_source(path, source, &both) || !is_free_or_own(path))
        return false;
    line_of(path, both, line);
    return !has_line(path_folder(path).text, line);
}

bool may_replace(const char *path, const char *fix) {
    return is_free_or_own(path) ||
           fail("%s exists already, and trainer did not write it, or it has been changed since; %s", path, fix);
}

bool claim_file(const char *path, const char *fix) {
    return may_replace(path, fix) && start_ledger(path_folder(path).text);
}

bool is_no_model(const char *path) {
    const char *extension = path_extension(path);
    return !is_listed(".safetensors .weights .checkpoint .cfg .data", extension, strlen(extension)) ||
           fail("%s: that name is for a model's own files; choose another ending", path);
}

static Path spare_path(const char *prefix, const char *extension) {
    return path_with_suffix(path_with_suffix(prefix, SPARING_INFIX).text, extension);
}

Path plain_or_spare(const char *prefix, const char *extension) {
    Path spare = spare_path(prefix, extension);
    return path_exists(spare.text) ? spare : path_with_suffix(prefix, extension);
}

Path path_sparing_others(const char *prefix, const char *extension) {
    Path path = plain_or_spare(prefix, extension);
    return is_free_or_own(path.text) ? path : spare_path(prefix, extension);
}
