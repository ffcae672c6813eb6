# `make bench-verdicts` stages each bottleneck and checks the verdict, then checks the accounting against the kernel's and
# measures its cost. It needs two idle cores, and Pillow in PEER_PYTHON.
$(BUILD)/bench/slow_reads.so: bench/slow_reads.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -shared -fPIC $< -o $@

.PHONY: bench-verdicts
bench-verdicts: $(PROGRAM) $(BUILD)/bench/slow_reads.so $(filter .deps/%,$(PEER_PYTHON))
	$(PEER_PYTHON) bench/verdicts.py $(PROGRAM) $(BUILD)/bench/slow_reads.so
