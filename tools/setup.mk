# Finds the libraries, and sets up those that are missing. What was unpacked without root lies in .deps/.
PACKAGES = CC='$(CC)' PYTHON='$(PYTHON)' BUILD='$(BUILD)' PROBE_FLAGS='$(CPPFLAGS) $(LDFLAGS)' bash tools/packages.sh

# Fedora, Arch and openSUSE keep cblas.h in a folder of its own.
DEPENDENCY_CPPFLAGS := $(addprefix -isystem ,$(wildcard .deps/include /usr/include/openblas))
# An old-style rpath, because only that kind also serves the libraries that an opened library needs in its turn.
DEPENDENCY_LDFLAGS := $(if $(wildcard .deps/lib), \
                          -L.deps/lib -Xlinker -rpath -Xlinker "$(CURDIR)/.deps/lib" -Xlinker --disable-new-dtags)
DEPENDENCY_CHECK := $(BUILD)/dependencies.found

ifneq ($(wildcard .deps/bin/python3),)
PYTHON := .deps/bin/python3
endif

$(DEPENDENCY_CHECK):
	@$(PACKAGES) check build
	@touch $@

# The readers of these formats are built again when one of their headers comes or goes.
FORMAT_HEADERS := $(wildcard $(foreach folder,.deps/include /usr/include /usr/include/*-linux-* $(subst :, ,$(CPATH)), \
                      $(addprefix $(folder)/,yaml.h expat.h webp/decode.h tiffio.h)))
$(BUILD)/formats.found: FORCE
	@mkdir -p $(@D)
	@echo '$(FORMAT_HEADERS)' | cmp -s - $@ || echo '$(FORMAT_HEADERS)' > $@
$(patsubst %,$(BUILD)/src/%.o,dataset/data_yaml dataset/labels/xml image/webp image/tiff): $(BUILD)/formats.found

# A login node or a batch job may use fewer cores than the machine has, so the program's own code counts them.
CORES := $(BUILD)/tools/cores
$(CORES): tools/cores.c $(wildcard src/job/*.[ch] src/base/*.[ch]) | $(DEPENDENCY_CHECK)
	@mkdir -p $(@D)
	$(SAY)$(CC) $(ALL_CPPFLAGS) -std=c11 -fopenmp $(WARNINGS) $(ALL_LDFLAGS) $(filter %.c,$^) $(LIBRARIES) -o $@

# Runs a second make on all those cores, unless the user gave -j. Being new, it also sees what set-up put into .deps/.
PARALLEL_MAKE = $(MAKE) --no-print-directory \
                $(if $(filter -j%,$(MFLAGS)),,-j$$($(MAKE) -s $(CORES) >&2 && $(CORES) || echo 1))

# The last of these is the driver's place in the Windows Subsystem for Linux.
NVIDIA_DRIVER := $(wildcard /dev/nvidiactl /proc/driver/nvidia/version /usr/lib/wsl/lib/libcuda.so.1)

.PHONY: setup demo

## For everyone: Get the packages that the build and the tests need, with or without root
setup:
	@$(PACKAGES) setup build test
	@$(PACKAGES) setup formats

# The GPU plug-in would double the time that the build takes, so the demo waits for it only where it may be used.
## For everyone: Get what is missing, build, and train a small classifier
demo:
	@$(PACKAGES) setup build
	+@$(PARALLEL_MAKE) $(if $(NVIDIA_DRIVER),all,$(PROGRAM))
	@$(if $(NVIDIA_DRIVER),:,echo 'The demo needs no plug-ins on this machine; run `make` to build those for GPUs and MPI.')
	$(dir $(PROGRAM))$(notdir $(PROGRAM)) train cfg/net.cfg --out backup/demo --fresh
