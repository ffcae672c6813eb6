# Tests of the CUDA plug-in. Without a GPU they use $(EMULATED), where copies of the programs lie beside a plug-in made
# of the same sources and the doubles in this folder. `make gpu-check GPU_CHECK=--help` shows that check's flags.
EMULATED := $(BUILD)/emulated
GPU_CHECK_FOLDER := $(BUILD)/gpu-check
CUDA_TEST_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c)) $(BUILD)/libtrainer.a
CUDA_TEST_PROGRAMS := $(BUILD)/tests/cuda/check_ops $(BUILD)/tests/cuda/check_pipeline

$(CUDA_TEST_PROGRAMS): %: %.o $(CUDA_TEST_OBJECTS)
	$(SAY)$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ -lcmocka $(LIBRARIES) -o $@

# A program finds the plug-in beside its own file, so a link would not do.
define CUDA_TEST_FOLDER
$(1)/trainer: $$(PROGRAM)
	install -D $$< $$@
$(1)/make_jpegs: $$(MAKE_JPEGS)
	install -D $$< $$@
$(1)/check_%: $$(BUILD)/tests/cuda/check_%
	install -D $$< $$@
endef
$(foreach folder,$(EMULATED) $(GPU_CHECK_FOLDER),$(eval $(call CUDA_TEST_FOLDER,$(folder))))
cuda_test_files = $(addprefix $(1)/,trainer-cuda.so trainer check_ops check_pipeline make_jpegs)

.PHONY: emulated gpu-check gpu-check-files cuda-faults bundle

## For GPUs and MPI: Test and time the GPU plug-in on a real GPU
gpu-check:
	+@$(PARALLEL_MAKE) cuda
	+@$(PARALLEL_MAKE) gpu-check-files
	$(PYTHON) tests/cuda/gpu_check.py $(GPU_CHECK_FOLDER) --toolkit "$(CUDA)" \
	    $(if $(filter .deps/%,$(PEER_PYTHON)),,--peer-python "$(PEER_PYTHON)") $(GPU_CHECK)

## For GPUs and MPI: Build what gpu-check runs, without running it
gpu-check-files: $(call cuda_test_files,$(GPU_CHECK_FOLDER))

$(GPU_CHECK_FOLDER)/trainer-cuda.so: $(CUDA_PLUGIN)
	install -D $< $@

## For GPUs and MPI: Gather into bundle/ the programs that check a GPU on a node with no network or compiler
bundle: setup
	+@$(PARALLEL_MAKE) cuda
	+@$(PARALLEL_MAKE) gpu-check-files $(CUDA_BUILD)/unplaced.so
	CC='$(CC)' PROBE_FLAGS='$(ALL_LDFLAGS)' bash tests/cuda/bundle.sh $(GPU_CHECK_FOLDER) $(CUDA_BUILD)/unplaced.so $(CUDA_MAJOR)

# The plug-in without the folders of this machine's libraries.
$(CUDA_BUILD)/unplaced.so: $(CUDA_PLUGIN)
	$(SAY)$(call link_cuda_plugin,$(foreach folder,$(CUDA_LIBRARY_FOLDERS),-L$(folder) -Xlinker -rpath-link=$(folder)))

ifneq ($(CUDA_LACKS),)
TIDY_SKIPPED += src/backends/cuda/%
emulated cuda-faults: cuda
else
tidy/src/backends/cuda/%: ALL_CPPFLAGS += $(CUDA_CPPFLAGS)

# cuda-faults names a folder of changed sources here.
EMULATED_SOURCES ?= src/backends/cuda
EMULATED_OBJECTS := $(patsubst %,$(EMULATED)/objects/%.o,$(CUDA_SOURCES) $(notdir $(wildcard tests/cuda/*.cpp)))
# `--device auto` finds the second only with $(EMULATED) in LD_LIBRARY_PATH.
EMULATED_DRIVER_LIBRARIES := $(EMULATED)/libnvidia-ml.so.1 $(EMULATED)/libcuda.so.1
EMULATED_CUDNN_PARTS := $(patsubst %,$(EMULATED)/libcudnn_%.so.9,engines_precompiled engines_runtime_compiled heuristic)
# A misaligned vector traps, as it would on a GPU.
EMULATED_FLAGS := $(CUDA_CPPFLAGS) -Itests -O2 -g1 -fPIC -fno-strict-aliasing -fopenmp-simd -MMD -MP -Wall -Wextra \
                  -Wno-unknown-pragmas -Wno-maybe-uninitialized $(if $(WERROR),-Werror)
EMULATED_KERNEL_FLAGS := -x c++ -std=c++17 -include tests/cuda/emulation.h -O1 -fsanitize=alignment \
                         -fsanitize-undefined-trap-on-error

$(EMULATED)/objects/%.c.o: $(EMULATED_SOURCES)/%.c $(CUDA_BUILD)/settings
	@mkdir -p $(@D)
	$(SAY)$(CC) $(EMULATED_FLAGS) -std=c11 -c $< -o $@

$(EMULATED)/objects/%.cu.o: $(EMULATED_SOURCES)/%.cu $(CUDA_BUILD)/settings
	@mkdir -p $(@D)
	$(SAY)$(CXX) $(EMULATED_FLAGS) $(EMULATED_KERNEL_FLAGS) -c $< -o $@

$(EMULATED)/objects/%.cpp.o: tests/cuda/%.cpp $(CUDA_BUILD)/settings
	@mkdir -p $(@D)
	$(SAY)$(CXX) $(EMULATED_FLAGS) -std=c++17 -c $< -o $@

# The doubles are bound here, ahead of the real libraries, which still give the descriptors and the error texts.
$(EMULATED)/trainer-cuda.so: $(EMULATED_OBJECTS) | $(EMULATED_DRIVER_LIBRARIES) $(EMULATED_CUDNN_PARTS)
	$(SAY)$(CXX) -shared -Wl,--version-script=src/backends/cuda/exports.map,-z,defs $^ -Wl,-rpath,'$$ORIGIN' $(CUDA_LDFLAGS) \
	    $(CUDNN_LIBRARIES) $(CUDA_RUNTIME) -ldl -o $@

$(EMULATED)/libnvidia-ml.so.1: tests/cuda/nvml.c
$(EMULATED)/libcuda.so.1: tests/cuda/driver.c
$(EMULATED_DRIVER_LIBRARIES):
	@mkdir -p $(@D)
	$(SAY)$(CC) -shared -fPIC -Wall -Wextra $^ -o $@

$(EMULATED_CUDNN_PARTS):
	@mkdir -p $(@D)
	echo 'int emulated_cudnn_part;' | $(CC) -shared -fPIC -x c - -Wl,-soname,$(@F) -o $@

## For contributors: Build the GPU plug-in for an emulated GPU, into build/emulated
emulated: $(call cuda_test_files,$(EMULATED))

## For longer checks: Plant faults in the GPU sources, and expect the tests to catch each
cuda-faults: emulated
	$(PYTHON) tests/cuda/plant_faults.py $(EMULATED) "$(MAKE)"

# The sanitisers cannot follow the emulation's fibers.
ifeq ($(findstring -fsanitize,$(CFLAGS))$(if $(shell command -v $(CXX)),,no C++),)
TEST_PREREQUISITES += $(if $(call chosen_tests,$(wildcard tests/cli/test_cuda*.py)),emulated)
TEST_ENVIRONMENT += TRAINER_EMULATED="$(abspath $(EMULATED))"
endif

-include $(EMULATED_OBJECTS:.o=.d)
endif

-include $(CUDA_TEST_PROGRAMS:=.d)
