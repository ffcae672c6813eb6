#include "base/process.h"

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool start(const char *const *arguments, FILE *output, FILE *errors, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause == 0) {
        cause = posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
        if (cause == 0)
            cause = posix_spawn_file_actions_adddup2(&actions, fileno(errors), STDERR_FILENO);
        if (cause == 0)
            cause = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        if (cause == 0)
            cause = posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    return cause == 0 || fail("cannot run %s: %s", arguments[0], strerror(cause));
}

static bool finish(const char *name, pid_t child, double seconds, int *status) {
    for (double deadline = clock_seconds() + seconds; clock_seconds() < deadline;) {
        pid_t ended = waitpid(child, status, WNOHANG);
        if (ended < 0)
            return fail("cannot wait for %s: %s", name, strerror(errno));
        if (ended == child) {
            *status = WIFEXITED(*status) ? WEXITSTATUS(*status) : 128 + WTERMSIG(*status);
            return true;
        }
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
    kill(child, SIGKILL);
    waitpid(child, status, 0);
    return fail("%s gave no answer in %g s", name, seconds);
}

static bool read_back(FILE *stream, char *text, size_t capacity) {
    ssize_t length = pread(fileno(stream), text, capacity - 1, 0);
    if (length < 0)
        return fail("cannot read a temporary file: %s", strerror(errno));
    text[length] = '\0';
    return true;
}

bool run_program(const char *const *arguments, double seconds, ProgramResult *result) {
    // Files, not pipes: qsub may leave a process behind, which would hold a pipe open.
    FILE *output = tmpfile(), *errors = tmpfile();
    pid_t child = 0;
    bool ok = ((output && errors) || fail("cannot make a temporary file: %s", strerror(errno))) &&
              start(arguments, output, errors, &child) && finish(arguments[0], child, seconds, &result->status) &&
              read_back(output, result->output, sizeof result->output) &&
              read_back(errors, result->errors, sizeof result->errors);
    if (output)
        fclose(output);
    if (errors)
        fclose(errors);
    return ok;
}
