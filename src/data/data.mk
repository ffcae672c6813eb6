# stb's code shifts signed numbers past their width, and needs them to wrap.
$(BUILD)/src/data/draw.o $(BUILD)/src/data/png.o: ALL_CFLAGS += -fwrapv

# After a JPEG's worth of scalar work, an Intel core is slow to start on 512-bit vectors: painting took twice as long.
$(BUILD)/src/data/kernels/pixels.avx512.o: KERNEL_FLAGS += -mprefer-vector-width=256
