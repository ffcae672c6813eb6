# stb's code shifts signed numbers past their width, and needs them to wrap.
$(BUILD)/src/data/draw.o $(BUILD)/src/data/png.o: ALL_CFLAGS += -fwrapv
