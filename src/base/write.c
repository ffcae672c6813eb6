#include "base/write.h"

#include "base/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool move_file(const char *from, const char *to) {
    if (rename(from, to) != 0)
        return cannot_write(to);
    int folder = open(path_folder(to).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        (void)fsync(folder); // Some network file systems cannot sync a folder, and the file is whole either way.
        close(folder);
    }
    return true;
}

// A writer holds the lock of its draft, so two never share one. What a killed writer left is used again.
static int open_draft(const char *path, Path *draft) {
    enum { MOST_WRITERS = 1000 };
    for (int number = 1; number <= MOST_WRITERS; number++) {
        if (!path_format(draft, "%s/.%.200s.%d.partial", path_folder(path).text, path_name(path), number))
            return -1;
        int made = open(draft->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (made < 0 && errno != EEXIST)
            break;
        int file = made >= 0 ? made : open(draft->text, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        struct stat held, named;
        if (file >= 0 && (flock(file, LOCK_EX | LOCK_NB) == 0 || (made >= 0 && errno != EWOULDBLOCK)) &&
            fstat(file, &held) == 0 && stat(draft->text, &named) == 0 && held.st_ino == named.st_ino &&
            ftruncate(file, 0) == 0)
            return file;
        if (file >= 0)
            close(file);
    }
    cannot_write(path);
    return -1;
}

bool write_file(const char *path, FileWriter *writer, const void *context) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) // A rename would replace a device such as /dev/null.
        return fail("%s: cannot write: this is not an ordinary file; choose another name", path);
    Path draft;
    int file = open_draft(path, &draft);
    if (file < 0)
        return false;
    FILE *stream = fdopen(file, "wb");
    bool ok = stream ? writer(stream, context) : cannot_write(path);
    if (ok && (fflush(stream) != 0 || ferror(stream) || fsync(file) != 0))
        ok = cannot_write(path);
    ok = ok && note_draft(path, draft.text) && move_file(draft.text, path);
    if (!ok)
        unlink(draft.text);
    (void)(stream ? fclose(stream) : close(file)); // This ends the lock. The sync has shown any failure.
    return ok;
}

bool copy_rest(FILE *to, const char *path, off_t start) {
    char piece[1 << 16];
    FILE *from = open_to_read(path);
    if (!from)
        return false;
    bool ok = fseeko(from, start, SEEK_SET) == 0;
    for (size_t count; ok && (count = fread(piece, 1, sizeof piece, from)) > 0;)
        fwrite(piece, 1, count, to);
    ok = (ok && !ferror(from)) || fail("%s: cannot read: %s", path, strerror(errno));
    fclose(from);
    return ok;
}

static bool write_copy(FILE *stream, const void *path) {
    return copy_rest(stream, path, 0);
}

bool copy_file(const char *from, const char *to) {
    return write_file(to, write_copy, from);
}

static bool write_text(FILE *stream, const void *text) {
    fputs(text, stream);
    return true;
}

bool write_text_file(const char *path, const char *text) {
    return write_file(path, write_text, text);
}
