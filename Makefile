PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow notebooks lint wheel docs

demo: $(VENV)/.base
	$(BIN)/pb-jax demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 -m slow

notebooks: $(VENV)/.dev
	PB_JAX_SHORT=1 $(BIN)/python colab/execute.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.base
	$(BIN)/python docs/generate.py

# Without the rm, modules that an earlier build left behind would be packed too.
wheel: | $(BIN)/pip
	rm -rf build
	$(BIN)/pip wheel -q --no-deps --wheel-dir dist .

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -q -e '.[all,dev]'
	touch $@ $(VENV)/.base
