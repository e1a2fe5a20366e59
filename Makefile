PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest lint install

# pip compiles every module on one core, which takes half of its time. Here Python compiles those that it imports.
unexport PYTHONDONTWRITEBYTECODE

install: .venv/installed
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[all]"
	touch $@

demo: .venv/installed
	$(BIN)/nystrom fit --config data/digits --config backbone/lenet --config head/adaptive_nystrom --data.augment true
	$(BIN)/nystrom test --ckpt_path latest

test: .venv/installed
	$(BIN)/pytest --numprocesses 2

# The oldest declared data libraries go into a folder of their own, which hides the newer ones.
test-lowest: .venv/installed
	rm -rf .venv/lowest
	pins=$$($(BIN)/python .ci/lowest.py) && $(BIN)/python -m pip install --quiet --no-deps --target .venv/lowest $$pins
	PYTHONPATH=$(CURDIR)/.venv/lowest $(BIN)/pytest tests/data tests/backbones

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
