# Checks of life on a cluster that take too long for `make test`.
MAKE_JPEGS := $(BUILD)/tests/cluster/make_jpegs
TEST_PREREQUISITES += $(MAKE_JPEGS)
STOPS ?= 100
SOAK_MINUTES ?= 30
MEMORY_CASES ?= 100

$(MAKE_JPEGS): $(MAKE_JPEGS).o $(BUILD)/libtrainer.a
	$(SAY)$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: check-memory check-stops check-term check-soak check-pbs-rules check-slurm

## For longer checks: Stop a run at STOPS random moments, and compare it with an unbroken run
check-stops: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/stops.py --stops $(STOPS)

## For longer checks: Train MEMORY_CASES (100) random jobs in tight memory, and check that none passes its --mem
check-memory: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/memory.py $(MEMORY_CASES)

## For longer checks: Time how long a run takes to save and exit after a TERM signal
check-term: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/term_latency.py

## For longer checks: Train for SOAK_MINUTES (30), and fail if the use of any resource drifts
check-soak: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/soak.py --minutes $(SOAK_MINUTES)

## For longer checks: Apply OpenPBS's limits on CPU time at their real pace (13 minutes)
check-pbs-rules: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) PBS_SPEEDUP=1 $(PYTHON) tests/run.py tests/cli/test_budget.py

## For longer checks: Submit jobs to a real Slurm, which .ci/slurm starts
check-slurm: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) tests/run.py tests/cluster/test_slurm.py

-include $(MAKE_JPEGS).d
