#include "base/lines.h"

#include "base/files.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

static bool handle_line(char *line, int number, LineHandler *handle, void *context) {
    // Not only on line 1: files that were joined with cat have a mark where each one began.
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    line = trim(line);
    return line[0] == '\0' || handle(context, line, number);
}

static bool too_many_lines(void) {
    return fail("the file has more than the limit of %d lines; cut it into parts", MAX_LINES);
}

static bool split_lines(FILE *stream, char *line, int *number, LineHandler *handle, void *context) {
    size_t length = 0;
    for (int previous = 0, byte; (byte = getc_unlocked(stream)) != EOF; previous = byte) {
        if (byte == '\0')
            return fail("this is UTF-16 or binary, not plain text; save it as UTF-8");
        if (byte != '\n' && byte != '\r') {
            if (length == MAX_LINE_BYTES)
                return fail("the line is longer than the limit of %d bytes; put one item on each line", MAX_LINE_BYTES);
            line[length++] = (char)byte;
        } else if (byte == '\r' || previous != '\r') {
            line[length] = '\0';
            length = 0;
            if (!handle_line(line, *number, handle, context))
                return false;
            if (*number > MAX_LINES)
                return too_many_lines();
            ++*number;
        }
    }
    if (ferror(stream))
        return fail("cannot read: %s", strerror(errno));
    line[length] = '\0';
    return handle_line(line, *number, handle, context);
}

bool read_stream_lines(FILE *stream, const char *name, LineHandler *handle, void *context) {
    char line[MAX_LINE_BYTES + 1];
    int number = 1;
    return split_lines(stream, line, &number, handle, context) || fail("%s:%d: %s", name, number, error_message());
}

bool read_text_lines(const char *text, const char *name, LineHandler *handle, void *context) {
    FILE *stream = fmemopen((void *)text, strlen(text), "r");
    if (!stream)
        return fail("%s: cannot read: %s", name, strerror(errno));
    bool ok = read_stream_lines(stream, name, handle, context);
    fclose(stream);
    return ok;
}

// Counting is far quicker than handling, and takes no memory. Only a file this large can be past the limit.
static bool has_few_enough_lines(FILE *stream) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size <= MAX_LINES)
        return true;
    char piece[1 << 16];
    int feeds = 0, returns = 0;
    // A zero ends the count: this is not text, which reading it will say.
    for (size_t count; (count = fread(piece, 1, sizeof piece, stream)) > 0 && !memchr(piece, 0, count);) {
        for (size_t i = 0; i < count; i++) {
            feeds += piece[i] == '\n';
            returns += piece[i] == '\r';
        }
        if (MAX(feeds, returns) > MAX_LINES)
            return too_many_lines();
    }
    return fseek(stream, 0, SEEK_SET) == 0 || fail("cannot read: %s", strerror(errno));
}

bool read_lines(const char *path, LineHandler *handle, void *context) {
    FILE *stream = open_to_read(path);
    if (!stream)
        return false;
    bool ok = (has_few_enough_lines(stream) || fail("%s: %s", path, error_message())) &&
              read_stream_lines(stream, path, handle, context);
    fclose(stream);
    return ok;
}
