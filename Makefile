PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint gpu

setup: .venv/installed

# torch comes first, so that no other package picks a different build of it.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,logic,deepspeed,quantize]"
	touch $@

demo: setup
	$(BIN)/nlcl train quickstart

test: setup
	$(BIN)/pytest --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# With the Python at hand, so that a machine without a network needs only this tree and its packages.
gpu: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
gpu:
	$(PYTHON) -m nlcl check
	$(PYTHON) -m pytest tests/policies/lm tests/training
	$(PYTHON) eval/speed.py --device cuda --output results/gpu
