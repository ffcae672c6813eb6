LIBRARY_OBJECTS += $(patsubst %.c,$(BUILD)/%.o,$(wildcard src/report/*.c))

# The assembler takes the template in, and the compiler's dependency files do not see that.
$(BUILD)/src/report/page.o: $(wildcard src/report/template/*)
