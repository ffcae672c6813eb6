# `make bench-loader` times the loader on one core beside Pillow and torchvision, which PEER_PYTHON must have.
# PHOTOGRAPHS is any folder of JPEGs; the default comes with Debian's darknet package.
PHOTOGRAPHS ?= /usr/share/darknet/data

$(BUILD)/bench/loader: $(BUILD)/bench/loader.o $(BUILD)/libtrainer.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: bench-loader
bench-loader: $(BUILD)/bench/loader $(filter .deps/%,$(PEER_PYTHON))
	$(PEER_PYTHON) bench/loader.py $(BUILD)/bench/loader "$(PHOTOGRAPHS)" data/fashion-mnist

-include $(BUILD)/bench/loader.d
