PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: install train lint test test-slow docs gpu-check bench

install: $(VENV)/installed

train: $(VENV)/installed  ## make train ARGS="model=sbert reg=smart"
	$(BIN)/python -m sloth.train $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: $(VENV)/installed-dev
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test-slow: $(VENV)/installed-dev  ## real processes, real data, a browser and packaging
	$(BIN)/pytest $(PARALLEL) -m slow

docs: $(VENV)/installed-dev  ## the manual as a site, in build/site
	rm -rf build/manual
	mkdir -p build/manual
	tar -cf - README.md CHANGELOG.md docs examples experiments/results/*/config.yaml | tar -xf - -C build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

gpu-check: $(VENV)/installed  ## experiments/gpu.py adds the benchmark and the docs' tables
	$(BIN)/python experiments/gpu_check.py

# In an environment of its own: smart-pytorch brings NumPy stubs that mislead mypy.
bench:
	$(MAKE) VENV=.venv-bench .venv-bench/installed-bench
	.venv-bench/bin/python experiments/bench $(ARGS)

$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(PIP) --editable ".[$*]"
	touch $@
