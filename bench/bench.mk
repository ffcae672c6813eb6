# The benchmarks. Some compare with PyTorch, Pillow or torchvision. PyTorch comes from conda-forge unless PEER_PYTHON
# names a Python that has it; bench-loader needs all three there, and bench-verdicts needs Pillow and two idle cores.
#
#   make bench BENCH="--workloads small vgg8 --rounds 3 --avx2 --compile --darknet"
#   make bench PEER_PYTHON= BENCH="--baseline OTHER/trainer"
#   make bench-accuracy BENCH="--sets flowers --split val --new='--from resnet18'"
#   make bench-floor FLOOR=my.cfg
#   make bench-loader PHOTOGRAPHS=FOLDER_OF_JPEGS
#   make bench-mpi BENCH="--rows weights"
#   make bench-package BENCH="IMAGE MODEL..."
#   make bench-scaling SCALING="my.cfg --batch 32"
PEER_PYTHON ?= .deps/torch/bin/python
FLOOR ?= $(wildcard bench/workloads/*.cfg)
# This folder comes with Debian's darknet package.
PHOTOGRAPHS ?= /usr/share/darknet/data
SCALING ?= bench/workloads/resnet18.cfg
FETCHED_PEER := $(filter .deps/%,$(PEER_PYTHON))

.PHONY: bench bench-accuracy bench-cliffs bench-coco bench-data-sets bench-floor bench-growth bench-inference \
        bench-loader bench-mpi bench-package bench-scaling bench-suspects bench-tiles bench-verdicts

## For benchmarks: Time training beside PyTorch
bench: setup $(FETCHED_PEER)
	+@$(PARALLEL_MAKE) all
	$(PYTHON) bench/compare.py --trainer "$(abspath $(PROGRAM))" --peer-python "$(PEER_PYTHON)" $(BENCH)

## For benchmarks: Score and time `trainer new` and `trainer train` on every shared data set, beside PyTorch
bench-accuracy: $(PROGRAM) $(filter .deps/%,$(TIMM_PYTHON))
	$(if $(filter .deps/%,$(TIMM_PYTHON)),$(TIMM_PYTHON) -m pip install -q onnx pycocotools)
	$(PYTHON) bench/accuracy.py "$(abspath $(PROGRAM))" --peer-python "$(abspath $(TIMM_PYTHON))" $(BENCH)

## For benchmarks: Time `trainer predict` on a folder beside ONNX Runtime and OpenVINO
bench-inference: $(PROGRAM) $(filter .deps/%,$(ONNX_PYTHON))
	$(ONNX_PYTHON) bench/inference.py "$(abspath $(PROGRAM))" "$(PHOTOGRAPHS)" $(BENCH)

## For benchmarks: Measure the Python package that `make test-python` installed, beside ONNX Runtime
bench-package: $(PROGRAM)
	$(PACKAGE_PYTHON) -m pip install -q onnxruntime
	$(PACKAGE_PYTHON) bench/package.py "$(abspath $(PROGRAM))" $(BENCH)

## For benchmarks: Find the layers and keys that are far slower than their work explains
bench-cliffs: $(PROGRAM)
	$(PYTHON) bench/cliffs.py "$(abspath $(PROGRAM))" $(BENCH)

## For benchmarks: Time the reading of a COCO file of 450 MB
bench-coco: $(PROGRAM)
	$(PYTHON) bench/coco.py "$(abspath $(PROGRAM))"

## For benchmarks: Time `trainer new` on a million files, and count the copies that it finds
bench-data-sets: $(PROGRAM) $(FETCHED_PEER)
	$(PEER_PYTHON) bench/data_sets.py --trainer "$(PROGRAM)" $(BENCH)

## For benchmarks: Count the changed labels that `train --folds` finds
bench-suspects: $(PROGRAM)
	$(PYTHON) bench/suspects.py --trainer "$(PROGRAM)" $(BENCH)

## For benchmarks: Score a detector on large images, in tiles
bench-tiles: $(PROGRAM) $(FETCHED_PEER)
	$(PEER_PYTHON) bench/tiles.py --trainer "$(PROGRAM)" $(BENCH)

## For benchmarks: Compare each layer's time with the least that this machine could take
bench-floor: $(PROGRAM) $(BUILD)/bench/ceilings
	$(PYTHON) bench/floor.py "$(abspath $(PROGRAM))" $(BUILD)/bench/ceilings $(FLOOR)

## For benchmarks: Time training from JPEG files, then with ten times the images, batch and list
bench-growth: $(PROGRAM) $(MAKE_JPEGS)
	$(PYTHON) bench/growth.py "$(abspath $(PROGRAM))" $(MAKE_JPEGS)

## For benchmarks: Time the image loader on one core, beside Pillow and torchvision
bench-loader: $(BUILD)/bench/loader $(FETCHED_PEER)
	$(PEER_PYTHON) bench/loader.py $(BUILD)/bench/loader "$(PHOTOGRAPHS)" data/fashion-mnist

## For benchmarks: Compare MPI ranks with one process: speed, accuracy, weights and waiting
bench-mpi: $(PROGRAM) mpi
	$(TEST_ENVIRONMENT) PYTHONPATH=tests/cli $(PYTHON) bench/mpi.py $(BENCH)

## For benchmarks: Estimate the time of a step on 8, 16 and 32 cores
bench-scaling: $(PROGRAM)
	$(PYTHON) bench/scaling.py --trainer "$(abspath $(PROGRAM))" $(SCALING)

## For benchmarks: Cause each bottleneck, check that the run names it, and time the profiling
bench-verdicts: $(PROGRAM) $(BUILD)/bench/slow_reads.so $(FETCHED_PEER)
	$(PEER_PYTHON) bench/verdicts.py $(PROGRAM) $(BUILD)/bench/slow_reads.so

.deps/torch/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda torch pytorch-cpu numpy' || \
	    { echo "PyTorch could not be set up. Install micromamba or conda, or set PEER_PYTHON." >&2; exit 1; }

$(BUILD)/bench/ceilings: bench/ceilings.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -march=native -ffp-contract=fast -MMD -MP $< -lm -o $@

$(BUILD)/bench/loader: $(BUILD)/bench/loader.o $(BUILD)/libtrainer.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) $^ $(LIBRARIES) -o $@

$(BUILD)/bench/slow_reads.so: bench/slow_reads.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -shared -fPIC $< -o $@

-include $(BUILD)/bench/ceilings.d $(BUILD)/bench/loader.d
