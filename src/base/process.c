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

bool start_program(const char *const *arguments, const int files[PROGRAM_FILES], pid_t *child) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause == 0) {
        for (int i = 0; cause == 0 && i < PROGRAM_FILES; i++)
            cause = files[i] < 0 ? posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0)
                                 : posix_spawn_file_actions_adddup2(&actions, files[i], i);
        if (cause == 0)
            cause = posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    return cause == 0 || fail("cannot run %s: %s", arguments[0], strerror(cause));
}

bool finish_program(const char *name, pid_t child, double seconds, int *status) {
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

bool read_back(FILE *stream, char *text, size_t capacity) {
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
              start_program(arguments, (const int[]){-1, fileno(output), fileno(errors), -1}, &child) &&
              finish_program(arguments[0], child, seconds, &result->status) &&
              read_back(output, result->output, sizeof result->output) &&
              read_back(errors, result->errors, sizeof result->errors);
    if (output)
        fclose(output);
    if (errors)
        fclose(errors);
    return ok;
}
