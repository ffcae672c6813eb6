# The Python package, as pip installs it from this folder. It downloads packages and weights, so `make test` leaves it out.
PACKAGE_PYTHON := .deps/package/bin/python

$(PACKAGE_PYTHON):
	@$(PYTHON) -m venv .deps/package && $@ -m pip install -q numpy pillow nbclient ipykernel || { rm -rf .deps/package; exit 1; }

.PHONY: test-python

## For longer checks: Install the package with pip, test it, and run the guide; WHEEL_FILE=FILE tests that wheel
test-python: $(PACKAGE_PYTHON)
	@BUILD=$(BUILD) $(PACKAGE_PYTHON) -m pip install -q --no-deps --force-reinstall $(or $(WHEEL_FILE),.)
	@TRAINER="$(CURDIR)/.deps/package/bin/trainer" PYTHONPATH="$(CURDIR)/tests/cli" $(PACKAGE_PYTHON) tests/run.py \
	    $(call chosen_tests,$(wildcard tests/python/test_*.py))
