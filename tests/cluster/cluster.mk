# Checks of life on a cluster that take too long for `make test`.
MAKE_JPEGS := $(BUILD)/tests/cluster/make_jpegs
TEST_PREREQUISITES += $(MAKE_JPEGS)
STOPS ?= 100
SOAK_MINUTES ?= 30

$(MAKE_JPEGS): $(MAKE_JPEGS).o $(BUILD)/libtrainer.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: check-stops check-term check-soak check-pbs-rules check-slurm

# Stops a run at STOPS random moments, by TERM and KILL, and compares it with an unbroken one.
check-stops: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/stops.py --stops $(STOPS)

# Times TERM to exit.
check-term: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/term_latency.py

# Trains from JPEG files, and fails if cores, threads, open files or memory creep.
check-soak: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) $(PYTHON) tests/cli/soak.py --minutes $(SOAK_MINUTES)

# The budget's tests, with OpenPBS's polls at their true pace: 13 minutes.
check-pbs-rules: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) PBS_SPEEDUP=1 $(PYTHON) tests/run.py tests/cli/test_budget.py

# Needs a running Slurm, which .ci/slurm provides.
check-slurm: $(PROGRAM) $(MAKE_JPEGS)
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) tests/run.py tests/cluster/test_slurm.py

-include $(MAKE_JPEGS).d
