# Checks of several ranks.
#
#   make bench-mpi [BENCH="--help"]   two ranks against one process: speed, accuracy and the cost of waiting
#   make check-mpi-cluster            Slurm jobs, and two hosts over TCP; it needs what .ci/mpi provides
TEST_PREREQUISITES += $(if $(MPI_COMPILER),optional-mpi)

.PHONY: bench-mpi check-mpi-cluster
bench-mpi: $(PROGRAM) mpi
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) tests/mpi/bench.py $(BENCH)

check-mpi-cluster: $(PROGRAM) mpi
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) tests/run.py tests/mpi/test_cluster.py
