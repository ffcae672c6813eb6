// Runs the table of cases on the plug-in beside this program, and prints the outcome as JSON.
// Usage: check_ops fp32|mixed all|essential|FAMILY [once]
// With `once` it opens the libraries once. Without it each case gets new memory, in which the emulation sees more
// faults.
#include "support/op_check.h"

#include <string.h>

enum { REPORTED_FAILURES = 3, MIXED_DRAWS = 3 };

// Each stored fp16 value is off by up to 5e-4, and a value that lands on the other side of a kink moves a delta far.
#define MIXED_TOLERANCE ((OpTolerance){1e-2, 0.1, true})

static bool is_chosen(const char *choice, int family, const OpCase *op_case) {
    return strcmp(choice, "all") == 0 || strcmp(choice, op_family_name(family)) == 0 ||
           (strcmp(choice, "essential") == 0 && op_case->essential);
}

// In a network this small, one pool whose winner fp16 rounds the other way can outweigh the tolerance. That depends on
// the values, and a fault of the back end does not, so such a case is drawn again with the same shapes.
static bool check_case(OpCase op_case, const OpTarget *target, OpResult *result, int *redrawn) {
    for (int draw = 1; !op_case_check(&op_case, target, result); draw++) {
        bool by_chance = isfinite(result->delta_error) && result->delta_error > target->tolerance.deltas;
        if (target->precision != PRECISION_MIXED || !by_chance || draw == MIXED_DRAWS)
            return false;
        *redrawn += draw == 1;
        op_case.seed += 2; // Its parity sets a batch size.
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4 || (strcmp(argv[1], "fp32") != 0 && strcmp(argv[1], "mixed") != 0)) {
        fputs("usage: check_ops fp32|mixed all|essential|FAMILY [once]\n", stderr);
        return 2;
    }
    OpTarget target = {"cuda", PRECISION_FP32, FP32_TOLERANCE, false, NULL};
    if (strcmp(argv[1], "mixed") == 0)
        target = (OpTarget){"cuda", PRECISION_MIXED, MIXED_TOLERANCE, false, NULL};
    Engine engine = {0};
    target.shared = argc == 4 ? &engine : NULL;
    int cases = 0, failures = 0, redrawn = 0;
    OpResult worst = {0};
    for (int family = 0; family < op_family_count(); family++)
        for (int variant = 0; variant < op_family_size(family); variant++) {
            OpCase op_case;
            OpResult result;
            op_case_make(family, variant, &op_case);
            if (!is_chosen(argv[2], family, &op_case) || (op_case.fp32_only && target.precision != PRECISION_FP32))
                continue;
            cases++;
            if (!check_case(op_case, &target, &result, &redrawn)) {
                const char *message = error_message();
                size_t shown = failures++ < REPORTED_FAILURES ? strlen(message) : strcspn(message, "\n");
                fprintf(stderr, "%.*s\n", (int)shown, message);
            }
            worst.output_error = fmax(worst.output_error, fmin(result.output_error, 1e9));
            worst.delta_error = fmax(worst.delta_error, fmin(result.delta_error, 1e9));
        }
    engine_close(&engine);
    printf("{\"cases\": %d, \"failures\": %d, \"redrawn\": %d, \"output_error\": %.2g, \"delta_error\": %.2g}\n", cases,
           failures, redrawn, worst.output_error, worst.delta_error);
    return cases == 0 || failures > 0;
}
