# `make` builds ./trainer and installs nothing. `make demo` and `make test` set up what they need. `make help` lists
# every target, from the comments that start with two number signs.
BUILD ?= build
PROGRAM ?= trainer
CFLAGS ?= -O2 -g

# No -ffast-math and no -march=native: results must repeat, and a binary must run on an older node than it was built on.
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(if $(WERROR),-Werror)
ALL_CPPFLAGS = -D_GNU_SOURCE -Iinclude -Isrc -I$(BUILD) $(DEPENDENCY_CPPFLAGS) $(CPPFLAGS)
ALL_CFLAGS = -std=c11 -fopenmp -fPIC -fvisibility=hidden -fno-math-errno $(WARNINGS) $(CFLAGS)
ALL_LDFLAGS = $(DEPENDENCY_LDFLAGS) $(LDFLAGS)
LIBRARIES := -lcjson -ljpeg -lz -ldl -lm

# A recipe's line that starts with this shows only what it makes. `make V=1` shows the whole commands.
SAY = $(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),,@echo '  $@';)

# Set-up writes this where it had to fetch a compiler.
-include .deps/compiler.mk

# A file in a kernels folder is built once for each instruction set, and one build is chosen at run time.
MACHINE := $(shell $(CC) -dumpmachine)
ISAS := $(if $(findstring x86_64,$(MACHINE)),avx512 avx2) $(if $(findstring aarch64,$(MACHINE)),neon) portable
# Full debugging information would double the time that their unrolled loops take to compile.
KERNEL_FLAGS := -ffp-contract=fast -ftree-vectorize -fno-trapping-math -g1 $(KERNEL_CFLAGS)
ISA_FLAGS_portable := -DISA=portable
ISA_FLAGS_neon := -DISA=neon -DNEON_KERNELS
ISA_FLAGS_avx2 := -DISA=avx2 -mavx2 -mfma
ISA_FLAGS_avx512 := -DISA=avx512 -mavx2 -mfma -mavx512f -mavx512vl -mavx512dq -mavx512bw

PROGRAM_SOURCES := $(wildcard src/cli/*.c src/cli/*/*.c)
LIBRARY_SOURCES := $(filter-out $(PROGRAM_SOURCES),$(wildcard src/*/*.c src/dataset/*/*.c src/backends/cpu/*.c))
KERNEL_SOURCES := $(wildcard src/image/kernels/*.c src/backends/cpu/kernels/*.c)
# The kernels take longest to compile. They come first, so that a parallel build ends with short jobs on every core.
LIBRARY_OBJECTS := $(foreach isa,$(ISAS),$(KERNEL_SOURCES:%.c=$(BUILD)/%.$(isa).o)) \
                   $(LIBRARY_SOURCES:%.c=$(BUILD)/%.o)
PROGRAM_OBJECTS := $(PROGRAM_SOURCES:%.c=$(BUILD)/%.o)

# A rule that depends on FORCE always runs.
.PHONY: all help clean FORCE
.DELETE_ON_ERROR:

## For everyone: Build ./trainer, and each plug-in whose libraries are found (the default)
all: $(PROGRAM)

# Each of these may use the variables of those before it.
include tools/setup.mk tools/cuda.mk tools/mpi.mk tools/install.mk tools/wheel.mk tools/lint.mk tools/coverage.mk
include tests/tests.mk bench/bench.mk

$(PROGRAM): $(BUILD)/libtrainer.a $(PROGRAM_OBJECTS)
	$(SAY)$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $(PROGRAM_OBJECTS) $< $(LIBRARIES) -o $@

$(BUILD)/libtrainer.a: $(LIBRARY_OBJECTS)
	@rm -f $@
	$(SAY)$(AR) rcs $@ $^

$(BUILD)/%.o: %.c Makefile | $(DEPENDENCY_CHECK)
	@mkdir -p $(@D)
	$(SAY)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

define KERNEL_RULE
$$(BUILD)/%.$(1).o: %.c Makefile | $$(DEPENDENCY_CHECK)
	@mkdir -p $$(@D)
	$$(SAY)$$(CC) $$(ALL_CPPFLAGS) $$(ALL_CFLAGS) $$(KERNEL_FLAGS) $$(ISA_FLAGS_$(1)) -MMD -MP -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call KERNEL_RULE,$(isa))))

# stb's code shifts signed numbers past their width, and needs them to wrap.
$(BUILD)/src/image/write.o $(BUILD)/src/image/stb_formats.o: ALL_CFLAGS += -fwrapv
# After a JPEG's worth of scalar work, an Intel core is slow to start on 512-bit vectors: painting took twice as long.
$(BUILD)/src/image/kernels/pixels.avx512.o: KERNEL_FLAGS += -mprefer-vector-width=256
# The assembler takes these files in, and the compiler's dependency files do not see that.
$(BUILD)/src/report/page.o: $(wildcard src/report/template/*)
$(BUILD)/src/new/models.o: $(wildcard cfg/*.cfg)

## For everyone: Show this list
help:
	@awk -f tools/help.awk $(filter Makefile %.mk,$(MAKEFILE_LIST))

## For everyone: Delete everything that was built
clean:
	rm -rf $(BUILD) $(PROGRAM) trainer-*.so dist

-include $(LIBRARY_OBJECTS:.o=.d) $(PROGRAM_OBJECTS:.o=.d)
