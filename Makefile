PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest lint install

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[all]"
	touch $@

demo: install
	$(BIN)/nystrom fit --config data/digits --config backbone/lenet --config head/adaptive_nystrom --data.augment true
	$(BIN)/nystrom test --ckpt_path latest

test: install
	$(BIN)/pytest --numprocesses 2

# The oldest declared data libraries go into a folder of their own, which hides the newer ones.
test-lowest: install
	rm -rf .venv/lowest
	pins=$$($(BIN)/python .ci/lowest.py) && $(BIN)/python -m pip install --quiet --no-deps --target .venv/lowest $$pins
	PYTHONPATH=$(CURDIR)/.venv/lowest $(BIN)/pytest tests/data tests/backbones

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
