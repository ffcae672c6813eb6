# The plug-ins for several ranks. `make` builds each beside the program where it finds its library, and goes on without
# it elsewhere.
#
#   MPICC=PATH            another MPI's compiler; MPICC=none builds neither plug-in
#   NCCL=DIR              an NCCL outside the CUDA toolkit
MPICC ?= mpicc
NCCL ?= $(or $(NCCL_HOME),$(NCCL_ROOT),$(EBROOTNCCL))

MPI_COMPILER := $(shell command -v $(MPICC))
MPI_PLUGIN := $(patsubst ./%,%,$(dir $(PROGRAM))trainer-mpi.so)
NCCL_PLUGIN := $(patsubst ./%,%,$(dir $(PROGRAM))trainer-nccl.so)
NCCL_HEADER := $(if $(wildcard $(NVCC)),$(or $(wildcard $(NCCL:%=%/include/nccl.h)),$(call cuda_header,nccl.h)))
NCCL_CPPFLAGS := $(NCCL:%=-isystem %/include) $(CUDA_CPPFLAGS)
NCCL_LDFLAGS := $(foreach folder,$(NCCL:%=%/lib),-L$(folder) -Wl,-rpath,$(folder)) $(CUDA_LDFLAGS)
RANK_PLUGIN_FLAGS = -Isrc -std=c11 -shared -fPIC -fvisibility=hidden -O2 -g $(WARNINGS) -Wl,-z,defs \
                    -MMD -MP -MF $(BUILD)/mpi/$(@F:.so=.d)

.PHONY: mpi nccl

# Rewritten only when it differs, so that another MPI, NCCL or CUDA rebuilds them.
RANK_SETTINGS := $(MPI_COMPILER) $(realpath $(NCCL_HEADER) $(CUDA))
$(BUILD)/mpi/settings: FORCE
	@mkdir -p $(@D)
	@echo '$(RANK_SETTINGS)' | cmp -s - $@ || echo '$(RANK_SETTINGS)' > $@

$(MPI_PLUGIN): src/dist/plugins/mpi.c $(BUILD)/mpi/settings
	$(SAY)$(MPICC) $(RANK_PLUGIN_FLAGS) $< -o $@

$(NCCL_PLUGIN): src/dist/plugins/nccl.c $(BUILD)/mpi/settings
	$(SAY)$(CC) $(RANK_PLUGIN_FLAGS) $(NCCL_CPPFLAGS) $< $(NCCL_LDFLAGS) -l:libnccl.so.2 -o $@

## For GPUs and MPI: Build the MPI plug-in, or say why that is not possible
mpi: $(if $(MPI_COMPILER),$(MPI_PLUGIN))
	@$(if $(MPI_COMPILER),:,echo "The MPI plug-in needs MPI's compiler, and MPICC=$(MPICC) is not one. Load your MPI's module, or set MPICC." >&2; exit 1)

## For GPUs and MPI: Build the NCCL plug-in, or say why that is not possible
nccl: $(if $(NCCL_HEADER),$(NCCL_PLUGIN))
	@$(if $(NCCL_HEADER),:,echo "The NCCL plug-in needs CUDA and NCCL; set CUDA=DIR or NCCL=DIR." >&2; exit 1)

# A plug-in that failed to follow its sources must not stay behind to be loaded.
optional-%: $(BUILD)/mpi/settings
	@$(MAKE) --no-print-directory $* || { rm -f $(dir $(PROGRAM))trainer-$*.so; \
	    echo "WARNING: the $* plug-in did not build, so trainer will go without it; see docs/mpi.md." >&2; }

# An NCCL plug-in that this toolkit cannot build is from another one.
ifeq ($(and $(MPI_COMPILER),$(NCCL_HEADER)),)
optional-nccl:
	@$(if $(wildcard $(NVCC)),rm -f $(NCCL_PLUGIN),:)
endif

all: $(if $(MPI_COMPILER),optional-mpi) optional-nccl

-include $(wildcard $(BUILD)/mpi/*.d)
