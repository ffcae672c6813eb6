# Checks of the networks that come from PyTorch, and of those that leave as ONNX. They download packages and real
# weights, so `make test` leaves them out.
# PyTorch, torchvision and timm come from conda-forge unless TIMM_PYTHON names a Python that has them.
# ONNX, its runtime, OpenCV, OpenVINO, pycocotools and safetensors come from their makers' Python packages unless
# ONNX_PYTHON names a Python that has them. OpenVINO goes without its dependencies, one of which reports usage.
TIMM_PYTHON ?= .deps/timm/bin/python
ONNX_PYTHON ?= .deps/onnx/bin/python

.deps/onnx/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda onnx "python=3.13" pip' && \
	    $@ -m pip install -q onnx onnxruntime "opencv-python-headless>=5" pycocotools safetensors && \
	    $@ -m pip install -q --no-deps openvino || \
	    { rm -rf .deps/onnx; echo "ONNX could not be set up. Install micromamba or conda, or set ONNX_PYTHON." >&2; exit 1; }

.deps/timm/bin/python:
	@bash -c '. tools/unpack.sh && unpack_conda timm pytorch-cpu torchvision timm' || \
	    { echo "timm could not be set up. Install micromamba or conda, or set TIMM_PYTHON." >&2; exit 1; }

.PHONY: test-timm test-onnx

## For longer checks: Compare the shipped ImageNet networks with timm and torchvision, and fine-tune the real ResNet-18
test-timm: $(PROGRAM) $(filter .deps/%,$(TIMM_PYTHON))
	@$(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli" $(TIMM_PYTHON) tests/run.py \
	    tests/exchange/test_timm.py tests/exchange/test_simota.py

## For longer checks: Run exported models in ONNX Runtime, OpenCV and OpenVINO, and check mAP with pycocotools
test-onnx: $(PROGRAM) $(filter .deps/%,$(ONNX_PYTHON))
	@$(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli" $(ONNX_PYTHON) tests/run.py \
	    tests/exchange/test_onnx.py tests/exchange/test_scores.py tests/exchange/test_yolox_file.py
