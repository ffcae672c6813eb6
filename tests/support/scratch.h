// A temporary folder for a test's files, and the warnings that the library gives meanwhile.
#ifndef SUPPORT_SCRATCH_H
#define SUPPORT_SCRATCH_H

#include "support/near.h"

// cmocka and the library both have a fail(). Tests get cmocka's.
#pragma push_macro("fail")
#undef fail
#include "base/files.h"
#pragma pop_macro("fail")

// A test that runs with a new, empty working directory, which is removed afterwards.
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

// Both make the folders on the way.
void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

// All since the test began, a line each.
const char *warnings(void);
int count_occurrences(const char *text, const char *part);

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
void check_contains(const char *text, const char *part, const char *file, int line);
// For a call that returns bool or a pointer; a failure shows the library's error.
#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
void check_ok(bool ok, const char *file, int line);
#define assert_fails(call, part) (assert_false(call), assert_contains(error_message(), part))

#endif
