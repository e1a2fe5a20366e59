PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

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

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
