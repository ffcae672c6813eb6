# Checks against darknet's own networks and against other programs. They need Debian's darknet, and skip without it.
# OpenCV and pycocotools come from conda-forge unless OPENCV_PYTHON names a Python that has both.
OPENCV_PYTHON ?= .deps/opencv/bin/python
PEER_ENVIRONMENT = $(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli"

# Version 5 cannot read darknet's files.
.deps/opencv/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda opencv "py-opencv=4.*=headless*" pycocotools' || \
	    { echo "OpenCV could not be set up. Install micromamba or conda, or set OPENCV_PYTHON." >&2; exit 1; }

.PHONY: test-darknet bccd

## For longer checks: Compare with darknet, OpenCV and pycocotools
test-darknet: $(PROGRAM) $(filter .deps/%,$(OPENCV_PYTHON))
	@$(PEER_ENVIRONMENT) $(OPENCV_PYTHON) tests/run.py $(call chosen_tests,$(wildcard tests/peers/test_*.py))

## For longer checks: Fine-tune a detector on the BCCD photographs in ../shared, and check its score
bccd: $(PROGRAM) $(filter .deps/%,$(OPENCV_PYTHON))
	@$(PEER_ENVIRONMENT) $(OPENCV_PYTHON) tests/peers/bccd.py $(BUILD)/bccd
