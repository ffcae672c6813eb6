#include "support/scratch.h"

#include "base/team.h"
#include "base/text.h"
#include "base/write.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Path origin, scratch;
static char warning_lines[1 << 16];

static void keep_warning(MessageLevel level, const char *text) {
    if (level == MESSAGE_WARNING)
        append_text(warning_lines, sizeof warning_lines, "%s\n", text);
}

int scratch_enter(void **state) {
    (void)state;
    warning_lines[0] = '\0';
    set_handlers(keep_warning, NULL);
    const char *folder = getenv("TMPDIR");
    return !(getcwd(origin.text, sizeof origin.text) &&
             path_format(&scratch, "%s/trainer-test-XXXXXX", folder ? folder : "/tmp") && mkdtemp(scratch.text) &&
             chdir(scratch.text) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int scratch_leave(void **state) {
    (void)state;
    set_handlers(NULL, NULL);
    team_resize(1);
    return chdir(origin.text) != 0 || nftw(scratch.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0;
}

// Not write_file(), whose syncs would take most of the tests' time.
void write_bytes(const char *path, const void *bytes, size_t size) {
    assert_ok(make_folders(path_folder(path).text));
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    assert_int_equal(fclose(stream), 0);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

const char *warnings(void) {
    return warning_lines;
}

int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!strstr(text, part))
        fail_msg("%s:%d: \"%s\" does not contain \"%s\"", file, line, text, part);
}

void check_ok(bool ok, const char *file, int line) {
    if (ok)
        return;
    fail_msg("%s:%d: %s", file, line, error_message());
    abort(); // Never reached, which analysers cannot see.
}
