# Checks of several ranks.
TEST_PREREQUISITES += $(if $(MPI_COMPILER),optional-mpi)

.PHONY: check-mpi-cluster

## For longer checks: Run MPI ranks in Slurm and on two hosts, which .ci/mpi sets up
check-mpi-cluster: $(PROGRAM) $(MAKE_JPEGS) mpi
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) tests/run.py tests/mpi/test_cluster.py

tidy/src/dist/plugins/mpi.c: ALL_CPPFLAGS += $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))
tidy/src/dist/plugins/nccl.c: ALL_CPPFLAGS += $(NCCL_CPPFLAGS)
TIDY_SKIPPED += $(if $(MPI_COMPILER),,src/dist/plugins/mpi.c) $(if $(NCCL_HEADER),,src/dist/plugins/nccl.c)

# The double of NCCL queues work on the emulated GPU, so one library is both plug-ins.
ifneq ($(and $(MPI_COMPILER),$(NCCL_HEADER),$(filter TRAINER_EMULATED=%,$(TEST_ENVIRONMENT))),)
EMULATED_RANKS := $(BUILD)/emulated-ranks

$(EMULATED_RANKS)/plugin.o: src/dist/plugins/nccl.c $(BUILD)/mpi/settings
	@mkdir -p $(@D)
	$(SAY)$(CC) $(EMULATED_FLAGS) $(NCCL_CPPFLAGS) -std=c11 -c $< -o $@

$(EMULATED_RANKS)/double.o: tests/mpi/nccl.cpp $(BUILD)/mpi/settings
	@mkdir -p $(@D)
	$(SAY)$(CXX) $(EMULATED_FLAGS) $(NCCL_CPPFLAGS) -std=c++17 -c $< -o $@

$(EMULATED_RANKS)/trainer-cuda.so: $(EMULATED_OBJECTS) $(EMULATED_RANKS)/plugin.o $(EMULATED_RANKS)/double.o
	$(SAY)$(CXX) -shared -Wl,--version-script=tests/mpi/exports.map,-z,defs $^ $(CUDA_LDFLAGS) $(CUDNN_LIBRARIES) $(CUDA_RUNTIME) \
	    -ldl -o $@
	ln -sf trainer-cuda.so $(@D)/trainer-nccl.so

$(EMULATED_RANKS)/trainer: $(PROGRAM) optional-mpi $(EMULATED_RANKS)/trainer-cuda.so
	install $(MPI_PLUGIN) $(@D)
	install $< $@

TEST_PREREQUISITES += $(if $(call chosen_tests,tests/cli/test_mpi_gpus.py),$(EMULATED_RANKS)/trainer)
TEST_ENVIRONMENT += TRAINER_EMULATED_RANKS="$(abspath $(EMULATED_RANKS))"
-include $(EMULATED_RANKS)/plugin.d $(EMULATED_RANKS)/double.d
endif
