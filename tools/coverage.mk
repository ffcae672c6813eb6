# `make coverage` runs the tests on a build of its own, and gives the share of each folder's lines that they reach. It
# leaves out the plug-ins. A kernel's line counts if any of its builds ran it.
# Atomic counters would slow the kernels twentyfold, and a race only loses some of a count.
COVERED := build/coverage

.PHONY: coverage
## For contributors: Measure the share of lines that the tests reach
coverage:
	@mkdir -p $(COVERED) && find $(COVERED) -name '*.gcda' -delete
	@$(MAKE) --no-print-directory test CUDA=none MPICC=none BUILD=$(COVERED) PROGRAM=$(COVERED)/trainer \
	    CFLAGS="-O2 --coverage -fprofile-update=single" ISA_FLAGS_avx512="-DISA=avx512 -O0"
	@$(PYTHON) tools/coverage.py $(COVERED)
