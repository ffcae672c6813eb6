# The CUDA plug-in. `make` builds it beside the program where it finds nvcc and cuDNN, and goes on without it elsewhere.
#
#   CUDA=DIR, CUDNN=DIR       another toolkit, or a cuDNN outside it; CUDA=none builds no plug-in
#   CUDA_ARCHITECTURES="70"   code for these GPUs only
CUDA12_HOME ?= $(CURDIR)/.deps/cuda12
ifeq ($(origin CUDA),undefined)
CUDA := $(patsubst %/bin/nvcc,%,$(firstword $(wildcard $(addsuffix /bin/nvcc,$(CUDA12_HOME) $(CUDA_HOME) $(CUDA_PATH)) \
            $(realpath $(shell command -v nvcc)) /usr/local/cuda/bin/nvcc)))
endif
CUDNN ?= $(or $(CUDNN_HOME),$(CUDNN_ROOT),$(EBROOTCUDNN))

NVCC := $(CUDA)/bin/nvcc
CUDA_MACHINE := $(shell uname -m)
CUDA_ROOTS := $(filter-out /usr,$(CUDNN) $(CUDA) $(wildcard $(CUDA)/targets/*-linux))
CUDA_INCLUDE_FOLDERS = $(wildcard $(addsuffix /include,$(CUDA_ROOTS)))
CUDA_LIBRARY_FOLDERS = $(realpath $(foreach root,$(CUDA_ROOTS),$(root)/lib64 $(root)/lib))
cuda_header = $(firstword $(wildcard $(addsuffix /$(1),$(CUDA_INCLUDE_FOLDERS) $(subst :, ,$(CPATH)) /usr/include \
                  /usr/include/$(CUDA_MACHINE)-linux-gnu)))

# What the toolkit lacks may have come with PyTorch, in NVIDIA's Python packages for the same version of CUDA.
ifneq ($(wildcard $(NVCC)),)
CUDA_MAJOR := $(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
ABSENT_PACKAGES := $(if $(call cuda_header,cudnn.h),,cudnn) $(if $(call cuda_header,cublas_v2.h),,cublas) \
                   $(if $(call cuda_header,nccl.h),,nccl)
ifneq ($(strip $(ABSENT_PACKAGES)),)
CUDA_ROOTS += $(shell $(or $(PYTHON),python3) tools/nvidia_packages.py $(CUDA_MAJOR) $(ABSENT_PACKAGES) \
                  $(PEER_PYTHON:%=--python %) 2>/dev/null)
endif
endif
CUDNN_HEADER := $(call cuda_header,cudnn.h)
CUDA_LACKS := $(if $(wildcard $(NVCC)),$(if $(CUDNN_HEADER),,cuDNN for the toolkit in $(CUDA)),a CUDA toolkit)

CUDA_PLUGIN := $(patsubst ./%,%,$(dir $(PROGRAM))trainer-cuda.so)
CUDA_BUILD := $(BUILD)/cuda
CUDA_SOURCES := $(notdir $(wildcard src/backends/cuda/*.c src/backends/cuda/*.cu))
CUDA_OBJECTS := $(CUDA_SOURCES:%=$(CUDA_BUILD)/%.o)
CUDA_CPPFLAGS := -D_GNU_SOURCE -Isrc $(addprefix -isystem ,$(CUDA_INCLUDE_FOLDERS))
# An old-style rpath wins over LD_LIBRARY_PATH, where another cuDNN 9 of the same file name may be.
CUDA_LDFLAGS := $(foreach folder,$(CUDA_LIBRARY_FOLDERS),-L$(folder) -Wl,-rpath,$(folder)) -Wl,--disable-new-dtags
# The libraries go by their versioned names, since NVIDIA's Python packages have no others. Left to itself, cuDNN would
# look for its parts in LD_LIBRARY_PATH first, and mix two versions. cudnn_parts.c loads those that are not named here.
CUDNN_LIBRARIES := -Wl,--push-state,--no-as-needed $(foreach part,cudnn cudnn_graph cudnn_ops cudnn_cnn,-l:lib$(part).so.9) \
                   -Wl,--pop-state
CUDA_RUNTIME := -l:libcudart.so.$(CUDA_MAJOR)
link_cuda_plugin = $(CC) -shared -Wl,--version-script=src/backends/cuda/exports.map,-z,defs $(CUDA_OBJECTS) $(1) \
                       $(CUDNN_LIBRARIES) -l:libcublas.so.$(CUDA_MAJOR) $(CUDA_RUNTIME) -lstdc++ -ldl -lm -o $@

.PHONY: cuda cuda12 optional-cuda

## For GPUs and MPI: Get CUDA 12.9 for Pascal and V100 GPUs, and build with it from now on
cuda12:
	@command -v micromamba >/dev/null || { echo "make cuda12 needs micromamba on the PATH." >&2; exit 1; }
	test -e "$(CUDA12_HOME)/include/cudnn.h" || micromamba create -q -y -p "$(CUDA12_HOME)" -c conda-forge \
	    --override-channels cuda-version=12.9 cuda-nvcc-impl cuda-cudart-dev libcublas-dev cudnn=9.10.2 \
	    cuda-cuobjdump
	@$(MAKE) --no-print-directory CUDA="$(CUDA12_HOME)" cuda optional-nccl

ifneq ($(CUDA_LACKS),)
cuda:
	@echo "The GPU plug-in needs $(CUDA_LACKS). Name one with CUDA=DIR or CUDNN=DIR, or run 'make cuda12'." >&2; exit 1
optional-cuda:
	@echo "Building without the GPU plug-in, which needs $(CUDA_LACKS); see docs/gpu.md."
all: $(if $(wildcard $(NVCC)),optional-cuda)
else
ifeq ($(origin CUDA_ARCHITECTURES),undefined)
CUDA_ARCHITECTURES := $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code 2>/dev/null)),61 70 75 80 90)
endif
CUDA_CPPFLAGS += -DOLDEST_ARCHITECTURE=$(firstword $(CUDA_ARCHITECTURES))
# The newest is kept as PTX too, which the driver compiles for later GPUs.
CUDA_NEWEST := $(lastword $(CUDA_ARCHITECTURES))
NVCC_FLAGS := -std=c++17 -O3 -lineinfo -Xfatbin -compress-all -Wno-deprecated-gpu-targets $(if $(WERROR),-Werror all-warnings) \
              -Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wshadow$(if $(WERROR), -Xcompiler -Werror) \
              $(foreach sm,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(sm),code=sm_$(sm)) \
              -gencode arch=compute_$(CUDA_NEWEST),code=compute_$(CUDA_NEWEST) $(NVCCFLAGS)

all: optional-cuda
## For GPUs and MPI: Build the GPU plug-in, or say why that is not possible
cuda: $(CUDA_PLUGIN)
	@:

# A plug-in that failed to follow its sources must not stay behind to be loaded.
optional-cuda:
	@$(MAKE) --no-print-directory cuda || { rm -f $(CUDA_PLUGIN); \
	    echo "WARNING: the GPU plug-in did not build with $(CUDA), so trainer will use only the CPU; see docs/gpu.md." >&2; }

# Rewritten only when it differs, so that another toolkit rebuilds everything, and another name for this one nothing.
CUDA_SETTINGS := $(realpath $(CUDA) $(CUDNN_HEADER)) $(CUDA_ARCHITECTURES) $(NVCCFLAGS)
$(CUDA_BUILD)/settings: FORCE
	@mkdir -p $(@D)
	@echo '$(CUDA_SETTINGS)' | cmp -s - $@ || echo '$(CUDA_SETTINGS)' > $@

$(CUDA_BUILD)/%.c.o: src/backends/cuda/%.c $(CUDA_BUILD)/settings
	$(SAY)$(CC) $(CUDA_CPPFLAGS) -std=c11 -fPIC -fvisibility=hidden $(WARNINGS) -O2 -g -MMD -MP -c $< -o $@

$(CUDA_BUILD)/%.cu.o: src/backends/cuda/%.cu $(CUDA_BUILD)/settings
	$(SAY)$(NVCC) $(CUDA_CPPFLAGS) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

$(CUDA_PLUGIN): $(CUDA_OBJECTS) src/backends/cuda/exports.map
	$(SAY)$(call link_cuda_plugin,$(CUDA_LDFLAGS))

-include $(CUDA_OBJECTS:.o=.d)
endif
