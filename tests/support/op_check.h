// Runs a case of the table on a back end, through the Engine, beside the float64 reference.
//
// A case is two updates, each on new random images and followed by an inference pass. Every stage starts from what the
// device holds, so errors do not pile up from one to the next.
#ifndef SUPPORT_OP_CHECK_H
#define SUPPORT_OP_CHECK_H

#include "runtime/devices.h"
#include "support/op_cases.h"
#include "support/reference.h"

// Errors are relative to the largest value of their array, or with `by_norm` they compare root mean squares. Half
// precision needs that: it lands on the other side of too many kinks to trace, and each moves a few values far.
typedef struct {
    double outputs; // the heads', the loss and the batch statistics
    double deltas;
    bool by_norm;
} OpTolerance;

#define FP32_TOLERANCE ((OpTolerance){1e-4, 1e-4, false})

typedef struct {
    const char *device; // for engine_open(, 0)
    Precision precision;
    OpTolerance tolerance;
    bool bits_only; // Skip the reference, to get the fingerprint alone.
    Engine *shared; // If not NULL, the device stays open in it from one case to the next. Close it after the last.
} OpTarget;

typedef struct {
    uint64_t fingerprint; // of every bit that the device gave
    double output_error, delta_error;
} OpResult;

// On a disagreement, the error gives the place, both values and the cfg.
bool op_case_check(const OpCase *op_case, const OpTarget *target, OpResult *result);

// Parts of the check that other tests use.
enum { MAX_TEST_TRUTHS = 6 };
extern const char *const ARRAY_NAMES[PARAMETER_KINDS];

// Weights that keep values near 1, and scales of either sign.
void random_parameters(const Network *network, uint64_t seed, float *parameters);

typedef struct {
    ReferencePass pass;
    double *pixels; // whole 255ths; free() it
    Truth *truths;  // in the same block
    int *truth_counts;
} TestBatch;

// Fills in the pixels and truths of batch->pass, from its seed and first sample.
bool random_batch(const Network *network, TestBatch *batch);
bool run_test_batch(Runner *runner, const TestBatch *batch, bool accumulate);

#endif
