PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INTEGRATIONS_VENV ?= .venv-integrations
PYTEST := pytest -q -n auto --maxprocesses 4 --dist worksteal
# Many tests start a process, and without cached bytecode each compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-integrations lint bench bench-stores bench-memories bench-tenants fuzz test-guards test-versions

demo: $(VENV)/.installed
	@$(BIN)/sealpoint demo

test: $(VENV)/.installed-dev
	$(BIN)/$(PYTEST) -m 'not integration'

test-integrations: $(INTEGRATIONS_VENV)/.installed
	$(INTEGRATIONS_VENV)/bin/$(PYTEST) -m integration -o 'norecursedirs=.*'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.speed $(CHART)
	$(BIN)/python -m benchmarks.disk
	$(BIN)/python -m benchmarks.runs
	$(BIN)/python -m benchmarks.threads
	$(BIN)/python -m benchmarks.shares

bench-stores: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.stores
	$(BIN)/python -m benchmarks.long_threads
	$(BIN)/python -m benchmarks.first_release
	$(BIN)/python -m benchmarks.many_threads

bench-tenants: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.tenants

bench-memories: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.memories

FUZZ_SECONDS ?= 300
fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python -m fuzz.run $(FUZZ_SECONDS)
	$(BIN)/python -m fuzz.seeds $(FUZZ_SECONDS)

test-guards: $(VENV)/.installed-dev
	$(BIN)/python -m fuzz.guards

test-versions: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python bash .ci/versions

$(BIN)/python $(INTEGRATIONS_VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "sealpoint needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	@touch $@ $(VENV)/.installed

# uv installs these hundreds of packages much faster than pip.
$(INTEGRATIONS_VENV)/.installed: pyproject.toml | $(INTEGRATIONS_VENV)/bin/python
	$(@D)/bin/python -m pip install -q -U uv
	$(@D)/bin/uv --system-certs -q pip install --python $(@D) -e '.[integrations]'
	@touch $@
