PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test setup libraries

run: setup
	@$(BIN)/kernel-workbench $(ARGS)

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

setup: libraries .venv/installed

libraries:
	@PYTHON='$(PYTHON)' sh scripts/system-packages

.venv/installed: pyproject.toml | libraries
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable '.[dev]'
	@# Compiling torch's thousands of modules on every core is quicker than letting pip do it on one.
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib
	touch $@
