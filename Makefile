PYTHON ?= python3
BIN := .venv/bin
export WORKBENCH_TEST_CACHE ?= $(CURDIR)/.venv/test-cache
# Each of the tests' many processes would compile pytest's plugins and any edited module anew.
unexport PYTHONDONTWRITEBYTECODE

SETUPS ?= oldest cuda12 newest
MATRIX ?= .venv/matrix

.PHONY: run test quick setup headless matrix libraries lint pytest headers sshd

run: setup
	@$(BIN)/kernel-workbench $(ARGS)

test: libraries .venv/installed
	@$(MAKE) --no-print-directory --jobs 3 headers pytest

quick: libraries .venv/installed
	@$(MAKE) --no-print-directory lint
	$(BIN)/pytest --quick -n 2 --dist worksteal -q $(ARGS)

setup: libraries .venv/installed .venv/sanitizer

# For a machine that shows no window: no Qt, and no tools for development.
headless: .venv/headless

# Not a part of `test`: it downloads three more torches, and takes over an hour on two cores.
matrix: libraries sshd
	PYTHON='$(PYTHON)' sh scripts/matrix '$(MATRIX)' '$(SETUPS)' $(or $(ARGS),-n auto --maxprocesses 4 --dist worksteal)

libraries:
	@PYTHON='$(PYTHON)' sh scripts/system-packages

.venv/installed: pyproject.toml | libraries
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	sh scripts/python-packages dev --sanitizer with-gpu
	touch $@

# A step of its own, because the tests have no use for it without a GPU.
.venv/sanitizer: .venv/installed
	$(BIN)/python scripts/requirements.py --sanitizer only | xargs -r $(BIN)/pip install --quiet
	touch $@

.venv/headless: pyproject.toml
	@PYTHON='$(PYTHON)' WINDOW=no sh scripts/system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	sh scripts/python-packages mcp ray --no-window
	touch $@

# The parts of `test` and `quick`. Only lint and pytest print anything, and those take turns.

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# ninja reads MAKEFLAGS, and would take the tests' builds for parts of this one.
pytest: lint sshd
	MAKEFLAGS= $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# Most tests wait for the precompiled headers, which are made on the core that mypy leaves idle.
headers:
	@XDG_CACHE_HOME="$$WORKBENCH_TEST_CACHE" $(BIN)/python -c 'import workbench.engine as e; e.Engine().prepare()'

sshd:
	@sh scripts/test-sshd
