# Checks of the networks that come from PyTorch. They download real weights, so `make test` leaves them out.
# PyTorch, torchvision and timm come from conda-forge unless TIMM_PYTHON names a Python that has them.
TIMM_PYTHON ?= .deps/timm/bin/python

.deps/timm/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda timm pytorch-cpu torchvision timm' || \
	    { echo "timm could not be set up. Install micromamba or conda, or set TIMM_PYTHON." >&2; exit 1; }

.PHONY: test-timm

## For longer checks: Compare the shipped ImageNet networks with timm and torchvision, and fine-tune the real ResNet-18
test-timm: $(PROGRAM) $(filter .deps/%,$(TIMM_PYTHON))
	@$(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli" $(TIMM_PYTHON) tests/run.py tests/exchange/test_timm.py
