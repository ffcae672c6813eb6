#include "report/listeners.h"

#include "base/error.h"
#include "dist/ranks.h"

static TrainerMessageHandler *message_handler;
static TrainerProgressHandler *progress_handler;
static void *handler_user;
static bool all_ranks_heard;

static void forward_message(MessageLevel level, const char *text) {
    if (message_handler && (is_first_rank() || (all_ranks_heard && level == MESSAGE_WARNING)))
        message_handler(level == MESSAGE_WARNING ? TRAINER_WARNING : TRAINER_NOTE, text, handler_user);
}

void hear_all_ranks(void) {
    all_ranks_heard = true;
}

void send_progress(const TrainerProgress *progress) {
    if (progress_handler && is_first_rank())
        progress_handler(progress, handler_user);
}

static void forward_progress(const char *what, size_t done, size_t total) {
    send_progress(
        &(TrainerProgress){.event = TRAINER_WORKING, .what = what, .done = (int64_t)done, .total = (int64_t)total});
}

void set_listeners(TrainerMessageHandler *message, TrainerProgressHandler *progress, void *user) {
    message_handler = message;
    progress_handler = progress;
    handler_user = user;
    set_handlers(forward_message, forward_progress);
}
