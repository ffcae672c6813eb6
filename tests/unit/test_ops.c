// The table of cases on the CPU, with each instruction set that this machine has, at several thread counts.
// `test_ops FAMILY [COUNT [ISA]]` runs one family or `all`, with COUNT cases in place of the usual number.
#include "base/isa.h"
#include "base/team.h"
#include "base/text.h"
#include "support/op_check.h"

#include "support/near.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FAMILIES = 32, REPORTED_FAILURES = 3 };

typedef struct {
    int family, count;
    const char *isa; // or NULL for each
} Group;

static bool check_on_this_isa(const OpCase *op_case, int threads) {
    OpTarget target = {"cpu", PRECISION_FP32, FP32_TOLERANCE, false, NULL};
    OpResult alone, together;
    team_resize(1);
    if (!op_case_check(op_case, &target, &alone))
        return false;
    team_resize(threads);
    target.bits_only = true;
    if (!op_case_check(op_case, &target, &together))
        return false;
    if (alone.fingerprint != together.fingerprint)
        error_set("case \"%s\" gives other bits on %d threads than on one\n%s", op_case->name, threads, op_case->cfg);
    return alone.fingerprint == together.fingerprint;
}

static void family_agrees_with_the_reference(void **state) {
    const Group *group = *state;
    int failures = 0;
    for (int variant = 0; variant < group->count; variant++) {
        OpCase op_case;
        op_case_make(group->family, variant, &op_case);
        for (Isa isa = 0; isa < ISA_COUNT; isa++) {
            if (group->isa ? strcmp(group->isa, isa_name(isa)) != 0 : !isa_supported(isa))
                continue;
            assert_true(isa_force(isa_name(isa)));
            if (!check_on_this_isa(&op_case, (variant + isa) % 2 ? 5 : 2) && failures++ < REPORTED_FAILURES)
                fprintf(stderr, "%s: %s\n", isa_name(isa), error_message());
        }
    }
    assert_int_equal(failures, 0);
}

int main(int argc, char **argv) {
    // Threads that spin would slow this tenfold on a busy machine, and OpenMP reads its settings as a program loads.
    if (!getenv("OMP_WAIT_POLICY") && setenv("OMP_WAIT_POLICY", "passive", 1) == 0)
        execv(argv[0], argv);
    static Group groups[MAX_FAMILIES];
    struct CMUnitTest tests[MAX_FAMILIES];
    size_t count = 0;
    int64_t cases = 0;
    if ((argc > 2 && !parse_integer(argv[2], &cases)) || (argc > 3 && !isa_force(argv[3])))
        return 2;
    for (int family = 0; family < op_family_count() && count < MAX_FAMILIES; family++) {
        if (argc > 1 && strcmp(argv[1], "all") != 0 && strcmp(argv[1], op_family_name(family)) != 0)
            continue;
        groups[count] =
            (Group){family, cases ? (int)cases : op_family_size(family), argc > 3 ? isa_name(isa_current()) : NULL};
        tests[count] = (struct CMUnitTest){.name = op_family_name(family),
                                           .test_func = family_agrees_with_the_reference,
                                           .initial_state = &groups[count]};
        count++;
    }
    return count ? _cmocka_run_group_tests("ops", tests, count, NULL, NULL) : 2;
}
