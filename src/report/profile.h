// Where the main thread's wall time goes.
#ifndef REPORT_TIMESHEET_H
#define REPORT_TIMESHEET_H

typedef enum {
    ACTIVITY_OTHER,
    ACTIVITY_LOAD,     // reading, decoding and augmenting, on the team
    ACTIVITY_COMPUTE,  // the CPU's passes and update; on a GPU, queueing them and waiting
    ACTIVITY_EXCHANGE, // waiting for other ranks
    ACTIVITY_VALIDATE,
    ACTIVITY_SAVE,
    ACTIVITY_COUNT
} Activity;

// Starts all zeros.
typedef struct {
    double seconds[ACTIVITY_COUNT];
    Activity current;
    double since;
} Timesheet;

// Ends the current activity and starts another. Returns the one that it ended.
Activity timesheet_switch(Timesheet *sheet, Activity next);

#endif
