PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install train lint test test-slow gpu-check bench

install: .venv/installed

train: .venv/installed  ## make train ARGS="model=sbert reg=smart"
	$(BIN)/python -m sloth.train $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

test-slow: .venv/installed-dev  ## real processes, real data, a browser and packaging
	$(BIN)/pytest -m slow

gpu-check: .venv/installed
	$(BIN)/python experiments/gpu_check.py

bench: .venv/installed-bench
	$(BIN)/python experiments/bench $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) --editable ".[$*]"
	touch $@
