# The Python package's native files, and the wheel. pyproject.toml and wheel_hook.py call `make wheel-files`.
WHEEL := $(BUILD)/wheel
# conda-forge has a compiler and libraries for glibc 2.17, which is that of CentOS 7.
OLD_SYSTEM := $(CURDIR)/.deps/wheel
OLD_COMPILER := $(OLD_SYSTEM)/bin/$(shell uname -m)-conda-linux-gnu-
OLD_BUILD := build/manylinux
WHEEL_GPU := $(filter-out none,$(if $(filter command line environment,$(origin CUDA)),$(CUDA),yes))

$(BUILD)/prefixed_library.o: src/base/library.c src/base/library.h
	$(SAY)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -DLIBRARY_PREFIX='"trainer-"' -c $< -o $@

WHEEL_OBJECTS := $(filter-out %/base/library.o,$(LIBRARY_OBJECTS)) $(BUILD)/prefixed_library.o
WHEEL_LINK = $(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -s

$(WHEEL)/bin/trainer: $(WHEEL_OBJECTS) $(PROGRAM_OBJECTS) tools/wheel_libraries.py $(WHEEL_PLUGIN)
	@rm -rf $(WHEEL) && mkdir -p $(WHEEL)/bin $(WHEEL)/lib/trainer $(WHEEL)/licences
	$(SAY)$(WHEEL_LINK) $(filter %.o,$^) $(LIBRARIES) -o $@
	@$(WHEEL_LINK) -shared -Wl,-z,defs,--version-script,tools/exports.map $(WHEEL_OBJECTS) $(LIBRARIES) -o $(WHEEL)/lib/libtrainer.so
	@$(if $(WHEEL_PLUGIN),cp $(WHEEL_PLUGIN) $(WHEEL)/lib/trainer)
	@echo '#include <stb/stb_image.h>' | $(CC) $(ALL_CPPFLAGS) -M -x c - | grep -o '[^ ]*/stb_image.h' | \
	    xargs sed -n '/^This software is available under/,$$p' > $(WHEEL)/licences/stb.txt
	@$(PYTHON) tools/wheel_libraries.py $(WHEEL) $(if $(WHEEL_TO_HAND_ON),--to-hand-on) --link $(CC) $(ALL_LDFLAGS)

.PHONY: wheel wheel-files

wheel-files:
	@$(PACKAGES) setup build
	@$(PACKAGES) setup formats
	+@$(PARALLEL_MAKE) $(WHEEL)/bin/trainer

$(OLD_SYSTEM)/bin/auditwheel:
	@bash -c '. tools/unpack.sh && unpack_conda wheel "$$@"' - {gcc,gxx}_linux-$(if $(findstring x86,$(MACHINE)),64,aarch64)=13 \
	    sysroot_linux-$(if $(findstring x86,$(MACHINE)),64,aarch64)=2.17 'openblas=*=pthreads*' libjpeg-turbo zlib yaml expat \
	    libwebp-base libtiff patchelf python=3.12 pip || { echo "make wheel needs micromamba or conda." >&2; exit 1; }
	$(OLD_SYSTEM)/bin/python -m pip install -q auditwheel build

# conda-forge has neither stb nor cJSON, so those two come from where the ordinary build has them.
$(OLD_SYSTEM)/borrowed: $(OLD_SYSTEM)/bin/auditwheel
	@$(PACKAGES) setup build
	printf '#include <stb/stb_image.h>\n#include <cjson/cJSON.h>\n' | $(CC) $(ALL_CPPFLAGS) -M -x c - | \
	    grep -oE '[^ ]*/(stb|cjson)/' | sort -u | xargs realpath -s | xargs ln -sf -t $(OLD_SYSTEM)/include
	for file in $(wildcard .deps/lib/libcjson.*) $$($(CC) -print-file-name=libcjson.so){,.1}; do \
	    [ ! -e $$file ] || ln -sf $$(realpath $$file) $(OLD_SYSTEM)/lib/$${file##*/}; done
	@touch $@

## For everyone: Build the wheel into dist/, for glibc 2.17 and later; CUDA=none leaves out the GPU plug-in
wheel: $(OLD_SYSTEM)/borrowed
	$(if $(WHEEL_GPU),+$(PARALLEL_MAKE) cuda12 CUDA12_HOME="$(or $(WHEEL_CUDA),$(OLD_SYSTEM)-cuda)" NCCL=none MPICC=none \
	    BUILD=$(OLD_BUILD) PROGRAM=$(OLD_BUILD)/trainer CC=$(OLD_COMPILER)gcc NVCCFLAGS="-ccbin $(OLD_COMPILER)g++")
	@rm -rf $(OLD_BUILD)/wheel $(OLD_BUILD)/*.whl
	+@MAKEFLAGS= BUILD=$(OLD_BUILD) CC=$(OLD_COMPILER)gcc CFLAGS="$(CFLAGS)" CPPFLAGS="-isystem $(OLD_SYSTEM)/include" \
	    LDFLAGS="-L$(OLD_SYSTEM)/lib -Wl,-rpath,$(OLD_SYSTEM)/lib,--disable-new-dtags,--allow-shlib-undefined" WHEEL_TO_HAND_ON=1 \
	    WHEEL_PLUGIN=$(if $(WHEEL_GPU),$(OLD_BUILD)/trainer-cuda.so) $(OLD_SYSTEM)/bin/python -m build --wheel --outdir $(OLD_BUILD)
	@PATH="$(OLD_SYSTEM)/bin:$$PATH" auditwheel repair --plat manylinux_2_17_$(shell uname -m) --exclude 'libcu*' \
	    --wheel-dir dist $(OLD_BUILD)/*.whl

wheel $(OLD_SYSTEM)/borrowed $(OLD_SYSTEM)/bin/auditwheel: SHELL := bash
