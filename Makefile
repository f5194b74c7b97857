PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# In the order of their names, the longest files come first, so no core is left idle at the end.
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all test-onnx lint replicas

demo: .venv/core
	$(BIN)/dtjax demo

test: .venv/dev
	$(PYTEST) -m "not slow"

test-slow: .venv/dev
	$(PYTEST) -m slow

# One run, so that both tiers share their compiled programs.
test-all: .venv/dev
	$(PYTEST)

# The extra brings an older Orbax into .venv, so stored runs are tested again.
test-onnx: .venv/dev
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[onnx]'
	$(BIN)/pytest -n 2 tests/runs/test_onnx.py tests/runs/test_runs.py -k "onnx or still_trains"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rebuilds every data set of the experiments under runs/data.
replicas: .venv/dev
	$(BIN)/python -m experiments.datasets

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@
