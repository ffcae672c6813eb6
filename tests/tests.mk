# `make test` builds and runs every test. `make test ONLY="budget submit"` runs the files whose names hold those words.
# WITHOUT="test_cuda test_mpi.Endings" leaves out the files, classes and tests whose full names start with those words.
# For a second build beside the first: make test BUILD=build/x PROGRAM=build/x/trainer CFLAGS=...
#
# A .mk file in a folder of tests/ may add to:
#   TEST_PROGRAMS       cmocka programs to build and run
#   TEST_PREREQUISITES  anything else that tests need built
#   TEST_ENVIRONMENT    NAME=VALUE words for the tests' environment
PYTHON ?= python3

UNIT_TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
TEST_SUPPORT_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c))
TEST_PROGRAMS += $(UNIT_TEST_PROGRAMS)
TEST_SCRIPTS := $(wildcard tests/cli/test_*.py)
TEST_ENVIRONMENT += TRAINER="$(abspath $(PROGRAM))" TRAINER_BUILD="$(abspath $(BUILD))"

chosen_tests = $(if $(ONLY),$(foreach file,$(1),$(if $(strip \
                   $(foreach word,$(ONLY),$(findstring $(word),$(notdir $(file))))),$(file))),$(1))

$(BUILD)/tests/%.o: ALL_CPPFLAGS += -Itests
# cmocka 2 deprecates assertions whose successors cmocka 1 lacks.
$(BUILD)/tests/%.o: WARNINGS += -Wno-deprecated-declarations
# The reference is only the yardstick, and would take most of a sanitised run's time.
$(BUILD)/tests/support/reference.o: ALL_CFLAGS += -fno-sanitize=all

$(UNIT_TEST_PROGRAMS): %: %.o $(TEST_SUPPORT_OBJECTS) $(BUILD)/libtrainer.a
	$(SAY)$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $(filter-out %.a,$^) $(filter %.a,$^) -lcmocka $(LIBRARIES) -o $@

include $(sort $(wildcard tests/*/*.mk))

.PHONY: test test-programs run-tests

## For everyone: Get what is missing, build, and run the tests; ONLY="budget submit" picks files
test: setup
	+@$(PARALLEL_MAKE) run-tests

test-programs: $(PROGRAM) $(TEST_PREREQUISITES) $(call chosen_tests,$(TEST_PROGRAMS))

run-tests: test-programs
	@$(TEST_ENVIRONMENT) $(PYTHON) tests/run.py --without "$(WITHOUT)" \
	    $(call chosen_tests,$(TEST_PROGRAMS) $(TEST_SCRIPTS))

-include $(UNIT_TEST_PROGRAMS:=.d) $(TEST_SUPPORT_OBJECTS:.o=.d)
