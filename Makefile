PYTHON ?= python3
BIN := .venv/bin
OLDEST := build/oldest
PYTEST_OPTIONS ?= --numprocesses 2 --dist loadfile --no-loadscope-reorder
# Most of the tests' time is DuckDB's planner, and a sixth of that is malloc.
TEST_SETTINGS := GLIBC_TUNABLES=glibc.malloc.tcache_count=4000
# Each test process has one core, and idle threads of BLAS and PyTorch would spin on the other's.
TEST_SETTINGS += OMP_NUM_THREADS=1
# The release of PyTorch that the engine is tested against.
TORCH := torch==2.13.0
# pip compiles no editable package, and Python may be set not to keep what it compiles.
COMPILE := $(BIN)/python -m compileall -q src
# The tests import a tenth of what is installed for them, so that is compiled when first used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-with-uv demo lint test test-oldest docs

install: .venv/.installed

# All that the tests need, in a quarter of pip's time. uv does not read pip's settings, so it is no
# default, and pip still takes PyTorch from wherever those point.
install-with-uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --no-deps uv $(TORCH)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch .venv/.installed-dev .venv/.installed

demo: .venv/.installed
	$(BIN)/inferprof demo

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(TEST_SETTINGS) $(BIN)/pytest $(PYTEST_OPTIONS)

docs: .venv/.installed
	$(BIN)/python docs/make_tables.py

# The same tests with every dependency at its lower bound.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -c 'import tomllib; \
		project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		wanted = project["dependencies"] + project["optional-dependencies"]["dask"]; \
		print("\n".join(wanted).replace(">=", "=="))' >$(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --quiet --requirement $(OLDEST)/bounds.txt $(TORCH) --editable '.[dev]'
	$(OLDEST)/bin/pytest $(PYTEST_OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(COMPILE)
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile $(TORCH) --editable '.[dev]'
	touch $@ .venv/.installed
