#include "cli/cli.h"

#include "base/clock.h"
#include "base/string_list.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_SECONDS 0.1
#define QUIET_WORK_SECONDS 0.5 // Work that ends sooner than this is not shown.

static struct {
    FILE *notes;
    bool terminal, bar_shown;
    double opened, last_shown, work_started;
    bool stepped;
} console;

void console_open(bool notes_to_stdout) {
    const char *kind = getenv("TERM");
    console.notes = notes_to_stdout ? stdout : stderr;
    console.terminal = isatty(fileno(console.notes)) && !(kind && strcmp(kind, "dumb") == 0);
    console.opened = console.last_shown = clock_seconds();
    trainer_listen(console_message, console_progress, NULL);
}

void console_clear(void) {
    if (console.bar_shown) {
        fputs("\r\033[K", console.notes);
        fflush(console.notes);
    }
    console.bar_shown = false;
}

const char *printable(const char *text) {
    static char copies[4][ERROR_CAPACITY];
    static unsigned turn;
    char *copy = copies[turn++ % COUNT_OF(copies)];
    snprintf(copy, sizeof copies[0], "%s", text);
    for (char *at = copy; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7F)
            *at = '?';
    return copy;
}

void console_message(TrainerLevel level, const char *text, void *user) {
    (void)user;
    console_clear();
    if (level == TRAINER_WARNING)
        fprintf(stderr, "trainer: warning: %s\n", printable(text));
    else
        fprintf(console.notes, "%s\n", printable(text));
}

void console_message_once(TrainerLevel level, const char *text, void *said) {
    for (int i = 0; i < ((Strings *)said)->count; i++)
        if (strcmp(strings_at(said, i), text) == 0)
            return;
    (void)strings_add(said, text); // At worst it is said again.
    console_message(level, text, NULL);
}

// The bar takes what room the text leaves, so that the line never wraps.
static void draw_bar(const TrainerProgress *progress, const char *text) {
    struct winsize size;
    int columns = ioctl(fileno(console.notes), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
    int width = progress->total > 0 ? MIN(30, columns - 4 - (int)strlen(text)) : 0;
    fputc('\r', console.notes);
    if (width >= 5) {
        int filled = (int)(width * progress->done / progress->total);
        fprintf(console.notes, "[%.*s%*s] ", filled, "##############################", width - filled, "");
    }
    fprintf(console.notes, "%.*s\033[K", columns - 1, text);
    fflush(console.notes);
    console.bar_shown = true;
}

void describe_score(const TrainerScore *score, char *text, size_t capacity) {
    if (score->detector) {
        snprintf(text, capacity, "mAP@0.5 %.4f, mAP@0.5:0.95 %.4f", score->map50, score->map50_95);
        return;
    }
    snprintf(text, capacity, "top-1 %.4f", score->top1);
    if (score->k > 1 && (score->class_count ? score->k != score->class_count : score->top_k < 1))
        append_text(text, capacity, ", top-%d %.4f", score->k, score->top_k);
    append_text(text, capacity, ", loss %.4f", score->loss);
}

static void describe_step(const TrainerProgress *progress, char *text, size_t size) {
    append_text(text, size, "%s%lld", console.terminal ? "" : "step ", (long long)progress->done);
    if (progress->total > 0)
        append_text(text, size, "/%lld", (long long)progress->total);
    append_text(text, size, "  loss %.4f", progress->average_loss);
    if (!console.terminal)
        append_text(text, size, "  rate %.4g", progress->rate);
    append_text(text, size, "  %.*f images/s  %.1f cores", progress->images_per_second < 100,
                progress->images_per_second, progress->cores_used);
    if (isfinite(progress->gpu_utilisation))
        append_text(text, size, "  GPU %.0f%%", 100 * progress->gpu_utilisation);
    if (progress->gpu_bytes > 0)
        append_text(text, size, " %s", format_bytes((double)progress->gpu_bytes).text);
    if (isfinite(progress->seconds_left))
        append_text(text, size, "  %s left", format_duration(progress->seconds_left).text);
}

// A log's lines come every second at first, and thin out to one a minute.
static bool is_due(double now) {
    return now - console.last_shown >=
           (console.terminal ? BAR_SECONDS : fmin(fmax((now - console.opened) / 10, 1), 60));
}

void console_progress(const TrainerProgress *progress, void *user) {
    (void)user;
    double now = clock_seconds();
    bool last = progress->done == progress->total;
    char text[256] = "";
    if (progress->event == TRAINER_VALIDATED) {
        describe_score(progress->score, text, sizeof text);
        console_clear();
        fprintf(console.notes, "validated step %lld, epoch %.1f: %s%s\n", (long long)progress->done, progress->epochs,
                text, progress->best ? ", the best so far" : "");
        return;
    }
    if (progress->event == TRAINER_WORKING) {
        console.work_started = last ? 0 : console.work_started > 0 ? console.work_started : now;
        if (last)
            console_clear();
        if (last || now - console.work_started < QUIET_WORK_SECONDS || !is_due(now))
            return;
        append_text(text, sizeof text, "%s %lld/%lld", progress->what, (long long)progress->done,
                    (long long)progress->total);
    } else {
        if (console.stepped && !last && !is_due(now))
            return;
        console.stepped = true;
        describe_step(progress, text, sizeof text);
    }
    console.last_shown = now;
    if (console.terminal)
        draw_bar(progress, text);
    else
        fprintf(console.notes, "%s\n", text);
}
