#include "train/timesheet.h"

#include "base/clock.h"

Activity timesheet_switch(Timesheet *sheet, Activity next) {
    double now = clock_seconds();
    Activity ended = sheet->current;
    if (sheet->since > 0)
        sheet->seconds[ended] += now - sheet->since;
    sheet->current = next;
    sheet->since = now;
    return ended;
}
