# `make bench-growth` measures training from JPEG files, and with ten times the images, the batch and the list.
.PHONY: bench-growth
bench-growth: $(PROGRAM) $(BUILD)/tests/cluster/make_jpegs
	$(PYTHON) bench/growth.py "$(abspath $(PROGRAM))" $(BUILD)/tests/cluster/make_jpegs
