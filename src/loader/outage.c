#include "loader/outage.h"

#include "base/clock.h"

#include <errno.h>
#include <unistd.h>

enum { STORAGE_SECONDS = 120, FILE_SECONDS = 2, QUIET_SECONDS = 1 };
static const struct timespec NAP = {0, 50000000};

static bool can_open(const Split *split, int image) {
    const Idx *idx = split->idx;
    FILE *stream = open_ordinary_file(idx ? idx->path.text : split_path(split, image).text);
    bool readable = stream && (fgetc(stream) != EOF || !ferror(stream));
    if (stream)
        fclose(stream);
    return readable;
}

static bool storage_is_away(const Absence *absence) {
    const Split *split = absence->split;
    if (split->idx || !path_exists(split->source))
        return true;
    return absence->witness >= 0 && absence->witness != absence->image && !can_open(split, absence->witness);
}

AbsenceVerdict judge_absence(const Absence *absence, Patience patience) {
    static _Atomic double warned_at = -STORAGE_SECONDS;
    const char *source = absence->split->source;
    double now = clock_seconds(), waited = now - absence->since;
    bool hurried = (patience.stop && *patience.stop) || (patience.deadline > 0 && now > patience.deadline);
    bool away = storage_is_away(absence);
    bool lasting = absence->error == ENOENT || absence->error == ENOTDIR || absence->error == EACCES ||
                   absence->error == ELOOP || absence->error == ENAMETOOLONG;
    // The storage may have come back since this file was tried.
    if (!away && (waited > FILE_SECONDS || (lasting && !absence->was_there)) &&
        (waited > STORAGE_SECONDS || !can_open(absence->split, absence->image)))
        return ABSENCE_OF_FILE;
    if (hurried || waited > STORAGE_SECONDS) {
        error_set("%s: the images have gone away (%s); when they are back, the same command goes on", source,
                  error_message());
        return ABSENCE_OF_STORAGE;
    }
    if (away && waited > QUIET_SECONDS && now - atomic_exchange(&warned_at, now) > STORAGE_SECONDS)
        warn("%s: the images have gone away; waiting up to %d s for them", source, STORAGE_SECONDS);
    nanosleep(&NAP, NULL);
    return ABSENCE_RETRY;
}
