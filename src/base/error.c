#include "base/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[ERROR_CAPACITY];
static MessageHandler *message_handler;
static TaskProgressHandler *progress_handler;
static pthread_mutex_t handler_lock = PTHREAD_MUTEX_INITIALIZER;

void error_set(const char *format, ...) {
    char text[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

const char *error_message(void) {
    return last_error;
}

static bool lasts;

bool lasting_failure(void) {
    __atomic_store_n(&lasts, true, __ATOMIC_RELAXED);
    return false;
}

bool failure_lasts(void) {
    return lasts;
}

void set_handlers(MessageHandler *message, TaskProgressHandler *progress) {
    message_handler = message;
    progress_handler = progress;
}

static void send_message(MessageLevel level, const char *format, va_list arguments) {
    if (!message_handler)
        return;
    char text[ERROR_CAPACITY];
    vsnprintf(text, sizeof text, format, arguments);
    pthread_mutex_lock(&handler_lock);
    message_handler(level, text);
    pthread_mutex_unlock(&handler_lock);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_message(MESSAGE_NOTE, format, arguments);
    va_end(arguments);
}

void warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_message(MESSAGE_WARNING, format, arguments);
    va_end(arguments);
}

void report_progress(const char *what, size_t done, size_t total) {
    if (!progress_handler)
        return;
    pthread_mutex_lock(&handler_lock);
    progress_handler(what, done, total);
    pthread_mutex_unlock(&handler_lock);
}
