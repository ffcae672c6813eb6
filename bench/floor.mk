# Sets each workload's layers against their floors on this machine. For another network: make bench-floor FLOOR=my.cfg
FLOOR ?= $(wildcard bench/workloads/*.cfg)

$(BUILD)/bench/ceilings: bench/ceilings.c src/base/clock.h
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -march=native -ffp-contract=fast $< -lm -o $@

.PHONY: bench-floor
bench-floor: $(PROGRAM) $(BUILD)/bench/ceilings
	$(PYTHON) bench/floor.py "$(abspath $(PROGRAM))" $(BUILD)/bench/ceilings $(FLOOR)
