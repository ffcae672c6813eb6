// Errors, messages and progress. The library never prints or exits: a function that fails records why and returns
// false or NULL, and whatever else it has to say goes to the handlers that the program installed.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { ERROR_CAPACITY = 16384 };

// Records this thread's error. The arguments may include error_message(), to add context to it.
void error_set(const char *format, ...) PRINTF_LIKE(1);
const char *error_message(void);

// For `return fail(...)`. A macro, so that compilers and analysers see that it is false.
#define fail(...) (error_set(__VA_ARGS__), failed())
static inline bool failed(void) {
    return false;
}

// Says that the same command would fail again, so that a chain of jobs need not try. It returns false, as fail() does.
bool lasting_failure(void);
bool failure_lasts(void);

// For long work that may be told to stop. Only a failure records an error, and only a failure is false.
typedef enum { OUTCOME_FAILED, OUTCOME_DONE, OUTCOME_INTERRUPTED } Outcome;

typedef enum { MESSAGE_NOTE, MESSAGE_WARNING } MessageLevel;
typedef void MessageHandler(MessageLevel level, const char *text);
// Reports a long piece of work other than training steps, such as reading labels. The last call has done == total.
typedef void TaskProgressHandler(const char *what, size_t done, size_t total);

void set_handlers(MessageHandler *message, TaskProgressHandler *progress);

// One message, with no final newline. Safe on any thread: calls of the handlers never overlap.
void note(const char *format, ...) PRINTF_LIKE(1);
void warn(const char *format, ...) PRINTF_LIKE(1);
void report_progress(const char *what, size_t done, size_t total);
