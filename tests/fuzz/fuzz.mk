# `make fuzz` runs libFuzzer on each parser that we wrote, under ASan and UBSan, seeded from the tests' own files. It
# needs clang and its run-time libraries (Debian: libclang-rt-dev, libomp-dev). Findings land in build/fuzz/work/.
#
#   make fuzz FUZZ_PARSERS="cfg labels" FUZZ_SECONDS=60
FUZZ_DATA_PARSERS := data yaml list names labels coco voc cvat labelme csv
FUZZ_PARSERS ?= cfg $(FUZZ_DATA_PARSERS) split headers pnm idx exif weights checkpoint safetensors onnx
FUZZ_SECONDS ?= 600
FUZZ_BUILD := build/fuzz
FUZZ_WORK := $(FUZZ_BUILD)/work
FUZZ_CFLAGS := -O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -Wno-pass-failed

FUZZ_SEEDS_cfg := cfg/*.cfg tests/vectors/*/net.cfg
FUZZ_SEEDS_data := tests/vectors/*/net.data
FUZZ_SEEDS_list := tests/fuzz/seeds/train.txt
FUZZ_SEEDS_names := tests/vectors/*/net.names
FUZZ_SEEDS_labels := tests/vectors/train-yolo-*/input*.txt
FUZZ_SEEDS_coco := tests/fuzz/seeds/boxes.json
FUZZ_SEEDS_voc := tests/fuzz/seeds/boxes.xml
FUZZ_SEEDS_cvat := tests/fuzz/seeds/cvat.xml
FUZZ_SEEDS_labelme := tests/fuzz/seeds/labelme.json
FUZZ_SEEDS_csv := tests/fuzz/seeds/*.csv
FUZZ_SEEDS_split := tests/fuzz/seeds/run.split
FUZZ_SEEDS_pnm := tests/fuzz/seeds/*.p?m
FUZZ_SEEDS_yaml := tests/fuzz/seeds/*.yaml
FUZZ_SEEDS_headers := tests/fixtures/images/*.*[fgp]
FUZZ_SEEDS_idx := data/fashion-mnist/t10k-labels-idx1-ubyte.gz $(FUZZ_WORK)/plain.idx
FUZZ_SEEDS_exif := $(FUZZ_WORK)/*.tiff
FUZZ_SEEDS_weights := tests/fixtures/checkpoint-v1/*.weights
FUZZ_SEEDS_checkpoint := tests/fixtures/checkpoint-v*/*.checkpoint
FUZZ_SEEDS_onnx := tests/fuzz/seeds/small.onnx
FUZZ_SEEDS_safetensors := $(FUZZ_WORK)/*.safetensors

.PHONY: fuzz

$(BUILD)/tests/fuzz/parsers: $(BUILD)/tests/fuzz/parsers.o $(BUILD)/libtrainer.a
	$(SAY)$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

# No kernel computes here, and instrumenting them would take minutes.
$(FUZZ_WORK): FORCE
	@$(MAKE) --no-print-directory CC=clang BUILD=$(FUZZ_BUILD) CFLAGS="$(FUZZ_CFLAGS)" \
	    KERNEL_FLAGS="-O0 -fno-sanitize=all" $(FUZZ_BUILD)/tests/fuzz/parsers
	@mkdir -p $(FUZZ_WORK)
	@for parser in $(FUZZ_DATA_PARSERS); do for image in a b images/c cat/d dog/e; do \
	    install -D -m 644 tests/fixtures/images/turned.png $(FUZZ_WORK)/$$parser/$$image.png; done; done
	@cp tests/vectors/train-classifier-*/* $(FUZZ_WORK)/data
	@cp tests/fixtures/checkpoint-v1/net.cfg $(FUZZ_WORK)/checkpoint.cfg
	@printf '\0\0\10\3\0\0\0\2\0\0\0\2\0\0\0\2abcdefgh' > $(FUZZ_WORK)/plain.idx
	@printf '\71\0\0\0\0\0\0\0{"w":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]}}abcdefghijkl' \
	    > $(FUZZ_WORK)/half.safetensors
	@printf 'II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0\0' > $(FUZZ_WORK)/little.tiff
	@printf 'MM\0*\0\0\0\10\0\1\1\22\0\3\0\0\0\1\0\6\0\0' > $(FUZZ_WORK)/big.tiff

## For longer checks: Fuzz each parser with libFuzzer for FUZZ_SECONDS (600)
fuzz: $(FUZZ_PARSERS:%=fuzz-parser-%)

fuzz-parser-%: $(FUZZ_WORK)
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	@for seed in $(FUZZ_SEEDS_$*); do cp "$$seed" "$(FUZZ_BUILD)/corpus/$*/$$(cksum < "$$seed" | tr ' ' -)"; done
	cd $(FUZZ_WORK) && FUZZ_PARSER=$* ../tests/fuzz/parsers -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 \
	    -print_final_stats=1 -artifact_prefix=$*- ../corpus/$*

-include $(BUILD)/tests/fuzz/parsers.d
