# `make bench-loader` times the loader on one core beside Pillow and torchvision, which PEER_PYTHON must have.
# PHOTOGRAPHS is any folder of JPEGs; the default comes with Debian's darknet package.
PHOTOGRAPHS ?= /usr/share/darknet/data

$(BUILD)/tests/bench/loader: $(BUILD)/tests/bench/loader.o $(BUILD)/libtrainer.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: bench-loader
bench-loader: $(BUILD)/tests/bench/loader $(filter .deps/%,$(PEER_PYTHON))
	$(PEER_PYTHON) tests/bench/loader.py $(BUILD)/tests/bench/loader "$(PHOTOGRAPHS)" data/fashion-mnist

-include $(BUILD)/tests/bench/loader.d
