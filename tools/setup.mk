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

.PHONY: setup demo

setup:
	@$(PACKAGES) setup build test

# The second make sees what the first line has put into .deps/.
demo:
	@$(PACKAGES) setup build
	@$(MAKE) --no-print-directory all
	$(dir $(PROGRAM))$(notdir $(PROGRAM)) train cfg/net.cfg --out backup/demo --fresh
