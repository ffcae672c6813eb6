#include "report/profile.h"

#include "base/clock.h"
#include "report/trace.h"

static const char *const NAMES[ACTIVITY_COUNT] = {"other", "load", "compute", "exchange", "validate", "save"};

Activity timesheet_switch(Timesheet *sheet, Activity next) {
    double now = clock_seconds();
    Activity ended = sheet->current;
    if (sheet->since > 0) {
        sheet->seconds[ended] += now - sheet->since;
        trace_activity(NAMES[ended], sheet->since, now);
    }
    sheet->current = next;
    sheet->since = now;
    return ended;
}
