.PHONY: test-pages
## For longer checks: Test the HTML reports in Chromium, which must be installed
test-pages: setup
	+@$(PARALLEL_MAKE) $(PROGRAM)
	@$(TEST_ENVIRONMENT) PYTHONPATH="$(CURDIR)/tests/cli" $(PYTHON) tests/run.py tests/pages/test_pages.py
