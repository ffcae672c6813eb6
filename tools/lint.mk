# `make -j2 -k lint` is faster than `make lint`, and reports everything. clang-format and clang-tidy come from the
# system, and ruff and mypy from PATH or else conda-forge.
#
# A .mk file whose C needs more flags gives them so: tidy/src/x/%: ALL_CPPFLAGS += ...
# It may also add to TIDY_SKIPPED the patterns of files that cannot be parsed on this machine.
project_files = $(sort $(shell find $(1) -type f \( $(patsubst %,-name '%' -o,$(2)) -false \)))
CODE_FOLDERS := $(wildcard src include python data docs tests bench tools .ci)
PYTHON_FILES = $(call project_files,$(CODE_FOLDERS),*.py)
SHELL_FILES = $(call project_files,$(CODE_FOLDERS),*.sh) $(shell grep -ls '^\#!.*sh$$' .ci/*)
LINTERS := PATH="$$PATH:$(CURDIR)/.deps/lint/bin"

.PHONY: lint lint-format lint-tidy lint-python lint-shell

## For contributors: Run all four linters below
lint: lint-format lint-python lint-shell lint-tidy

## For contributors: Check the layout of the C and CUDA files with clang-format
lint-format:
	@clang-format --dry-run -Werror $(call project_files,$(CODE_FOLDERS),*.c *.h *.cu *.cuh)

## For contributors: Check the C files with clang-tidy; `make tidy/FILE` checks one
lint-tidy: $(DEPENDENCY_CHECK)
	@$(MAKE) --no-print-directory $(addprefix tidy/,$(filter-out $(TIDY_SKIPPED),$(call project_files,$(CODE_FOLDERS),*.c)))

# With its default, the analyser spends a minute on each unrolled kernel.
ANALYSER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=10000

# A kernel is checked in each of its builds.
tidy_flags = $(if $(findstring /kernels/,$(1)),$(foreach isa,$(ISAS),"$(ISA_FLAGS_$(isa))"),"")
tidy/%: %
	@for flags in $(call tidy_flags,$<); do \
	    clang-tidy --quiet $< -- $(ALL_CPPFLAGS) -Itests -std=c11 -fopenmp -fno-caret-diagnostics $$flags \
	        $(ANALYSER_BUDGET) || exit; \
	done

# mypy takes a folder at a time, since scripts import their neighbours by bare name.
## For contributors: Check the Python files with ruff and mypy
lint-python:
	@$(LINTERS) bash -c '. tools/unpack.sh; hash ruff mypy 2>/dev/null || unpack_conda lint ruff mypy' || \
	    { echo "Install ruff and mypy, or micromamba or conda to fetch them." >&2; exit 1; }
	@$(LINTERS) ruff check --quiet $(PYTHON_FILES)
	@$(LINTERS) ruff format --quiet --diff $(PYTHON_FILES)
	@status=0; for folder in $(sort $(dir $(PYTHON_FILES))); do \
	    files=$$(find $$folder -maxdepth 1 -name '*.py' ! -name 'test_*'); \
	    [ -z "$$files" ] || MYPYPATH=tests/cli:python $(LINTERS) mypy --no-error-summary $$files || status=1; \
	done; exit $$status

## For contributors: Check the shell scripts with shellcheck
lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)
