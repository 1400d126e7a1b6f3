# `make run` and `make test` create .venv when it is missing.
PYTHON ?= python3
VENV ?= .venv
ARGS ?= --env tamarisk
# Extras for `make test`. Tests of an extra that is not installed are skipped.
EXTRAS ?= test
BIN := $(VENV)/bin

PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadfile

.PHONY: run quick test lint format

run: $(VENV)/.core
	$(BIN)/python -m mdp_guarantees.run $(ARGS)

test: $(VENV)/.with-$(EXTRAS)
	$(PYTEST)

quick: $(VENV)/.with-$(EXTRAS)
	$(PYTEST) -m "not slow"

format: $(VENV)/.with-$(EXTRAS)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

lint: $(VENV)/.with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@
