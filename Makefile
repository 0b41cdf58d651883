PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench bench-stores fuzz test-versions

demo: $(VENV)/.installed
	@$(BIN)/sealpoint demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.speed $(CHART)

bench-stores: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.stores

FUZZ_SECONDS ?= 300
fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python -m fuzz.run $(FUZZ_SECONDS)

test-versions: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python bash .ci/versions

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "sealpoint needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	@touch $@ $(VENV)/.installed
