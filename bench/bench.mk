# `make bench` times trainer beside PyTorch, which it installs from conda-forge unless PEER_PYTHON names a Python that
# has it. For example: make bench BENCH="--workloads small vgg8 --rounds 3 --avx2 --compile --darknet"
PEER_PYTHON ?= .deps/torch/bin/python

.deps/torch/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda torch pytorch-cpu numpy' || \
	    { echo "PyTorch could not be set up. Install micromamba or conda, or set PEER_PYTHON." >&2; exit 1; }

.PHONY: bench
bench: setup $(filter .deps/%,$(PEER_PYTHON))
	@$(MAKE) --no-print-directory all
	$(PYTHON) bench/compare.py --trainer "$(abspath $(PROGRAM))" --peer-python "$(PEER_PYTHON)" $(BENCH)
