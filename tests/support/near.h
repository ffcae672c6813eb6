// cmocka, and a comparison of numbers that works in float64 and that a NaN fails.
#ifndef SUPPORT_NEAR_H
#define SUPPORT_NEAR_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#undef fail // base/error.h and cmocka both have one. Include this header after the product's.
#include <cmocka.h>

#define assert_near(actual, expected, tolerance) check_near(actual, expected, tolerance, #actual, __FILE__, __LINE__)

// Unlike cmocka's assertions, this one is known to analysers not to return.
#define require(condition, why)                                                                                        \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fail_msg("%s", why);                                                                                       \
            __builtin_trap();                                                                                          \
        }                                                                                                              \
    } while (0)

static inline void check_near(double actual, double expected, double tolerance, const char *what, const char *file,
                              int line) {
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("%s:%d: %s is %.9g, not %.9g", file, line, what, actual, expected);
}

#endif
