# `make test-pages` opens the reports in Chromium, which must be installed.
.PHONY: test-pages
test-pages: setup
	+@$(PARALLEL_MAKE) $(PROGRAM)
	@$(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli" $(PYTHON) tests/run.py tests/pages/test_pages.py
