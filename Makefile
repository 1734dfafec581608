PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo lint test test-all test-tpu

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,speech]"
	touch $@

demo: install
	$(BIN)/grounded-lm demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PYTEST := $(BIN)/pytest --quiet --numprocesses=2 --dist=loadfile

test: lint
	$(PYTEST) -m "not slow"

test-all: lint
	$(PYTEST)

# The training tests, on a CPU, under the TensorFlow version that TPUs have.
TPU_PYTHON ?= python3.12
TPU_VENV ?= .venv-tpu
test-tpu:
	$(TPU_PYTHON) -m venv $(TPU_VENV)
	$(TPU_VENV)/bin/python -m pip install --quiet -r requirements-tpu.txt pytest hypothesis
	$(TPU_VENV)/bin/python -m pytest --quiet tests/training --ignore=tests/training/test_combining.py
