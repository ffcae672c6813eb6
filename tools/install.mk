# make install and make uninstall honour PREFIX and DESTDIR.
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^\#define TRAINER_VERSION "\(.*\)"/\1/p' include/trainer.h)
ROOT = $(DESTDIR)$(PREFIX)
STAGE := $(BUILD)/install

# What set-up unpacked into .deps/ is installed too, so these are linked again, to look there and not in the checkout.
installed_flags = $(if $(wildcard .deps/lib),-L.deps/lib -Xlinker -rpath-link -Xlinker .deps/lib \
                      -Xlinker -rpath -Xlinker '$$ORIGIN/$(1)' -Xlinker --disable-new-dtags) $(LDFLAGS)

$(STAGE)/trainer: $(PROGRAM_OBJECTS) $(BUILD)/libtrainer.a
	@mkdir -p $(@D)
	$(SAY)$(CC) $(ALL_CFLAGS) $(call installed_flags,../lib/trainer) $^ $(LIBRARIES) -o $@

$(STAGE)/libtrainer.so.0: $(BUILD)/libtrainer.a
	@mkdir -p $(@D)
	$(SAY)$(CC) $(ALL_CFLAGS) -shared -Wl,-soname,$(@F),-z,defs,--version-script,tools/exports.map $(call installed_flags,trainer) \
	    -Wl,--whole-archive $< -Wl,--no-whole-archive $(LIBRARIES) -o $@

# The commands' own help is the manual's reference part, so the two cannot differ.
$(STAGE)/trainer.1: docs/trainer.1.in $(PROGRAM)
	@mkdir -p $(@D)
	{ sed 's/@VERSION@/$(VERSION)/' $<; for command in new train eval predict export compare check bench submit info; do \
	    printf '.SS %s\n' $$command; "$(abspath $(PROGRAM))" $$command --help | \
	    sed -e 's/\\/\\e/g; s/^$$/.PP/' -e 's/^  \(--[a-z-]*\( [^ ]\+\)\?\)  */.TP\n.B \1\n\\\&/'; done; } > $@

.PHONY: install uninstall dist

## For everyone: Install the program, the library and the manual under PREFIX (/usr/local)
install: all $(STAGE)/trainer $(STAGE)/libtrainer.so.0 $(STAGE)/trainer.1
	install -d "$(ROOT)"/{bin,include,lib/pkgconfig,lib/trainer,share/man/man1,share/doc/trainer} \
	    "$(ROOT)"/share/trainer/{cfg,data/fashion-mnist}
	install -m 755 $(STAGE)/trainer "$(ROOT)/bin"
	install -m 755 $(STAGE)/libtrainer.so.0 "$(ROOT)/lib"
	ln -sf libtrainer.so.0 "$(ROOT)/lib/libtrainer.so"
	for file in $(dir $(PROGRAM))trainer-*.so .deps/lib/*.so.*; do \
	    [ ! -f "$$file" ] || install -m 755 "$$file" "$(ROOT)/lib/trainer" || exit; done
	install -m 644 include/trainer.h "$(ROOT)/include"
	install -m 644 $(STAGE)/trainer.1 "$(ROOT)/share/man/man1"
	install -m 644 LICENSE CHANGELOG.md docs/*.md docs/*.png docs/example.* "$(ROOT)/share/doc/trainer"
	install -m 644 cfg/* "$(ROOT)/share/trainer/cfg"
	install -m 644 data/README.md data/*.names "$(ROOT)/share/trainer/data"
	install -m 644 data/fashion-mnist/* "$(ROOT)/share/trainer/data/fashion-mnist"
	printf '%s\n' 'prefix=$(PREFIX)' 'Name: trainer' 'Version: $(VERSION)' \
	    'Description: Trains darknet-style convnets inside a thread budget' 'Cflags: -I"$${prefix}/include"' \
	    'Libs: -L"$${prefix}/lib" -Wl,-rpath,"$${prefix}/lib" -ltrainer' > "$(ROOT)/lib/pkgconfig/trainer.pc"

## For everyone: Remove what `make install` put under PREFIX
uninstall:
	rm -f "$(ROOT)"/{bin/trainer,include/trainer.h,lib/libtrainer.so{,.0},lib/pkgconfig/trainer.pc,share/man/man1/trainer.1}
	rm -rf "$(ROOT)"/{lib,share,share/doc}/trainer

install uninstall: SHELL := bash

## For contributors: Write a tarball of the last commit into build/
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=trainer-$(VERSION)/ -o $(BUILD)/trainer-$(VERSION).tar.gz HEAD
