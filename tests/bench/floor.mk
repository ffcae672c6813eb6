# Sets each workload's layers against their floors on this machine. For another network: make bench-floor FLOOR=my.cfg
FLOOR ?= $(wildcard tests/bench/workloads/*.cfg)

$(BUILD)/tests/bench/ceilings: tests/bench/ceilings.c src/base/clock.h
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -march=native -ffp-contract=fast $< -lm -o $@

.PHONY: bench-floor
bench-floor: $(PROGRAM) $(BUILD)/tests/bench/ceilings
	$(PYTHON) tests/bench/floor.py "$(abspath $(PROGRAM))" $(BUILD)/tests/bench/ceilings $(FLOOR)
