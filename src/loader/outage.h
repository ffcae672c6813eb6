// Waits for an image's file when the storage that holds it may have gone away for a moment.
#pragma once

#include "dataset/index.h"

#include <stdatomic.h>

typedef struct {
    const atomic_bool *stop; // or NULL
    double deadline;         // on clock_seconds(); 0 for none
} Patience;

typedef struct {
    const Split *split;
    int image, error; // the errno
    bool was_there;   // The file has been read or listed before.
    int witness;      // an image that has been read before, or -1
    double since;     // the first failure
} Absence;

typedef enum { ABSENCE_RETRY, ABSENCE_OF_FILE, ABSENCE_OF_STORAGE } AbsenceVerdict;

// It sleeps a little before it says to retry. The last verdict records an error.
AbsenceVerdict judge_absence(const Absence *absence, Patience patience);
