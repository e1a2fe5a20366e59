PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-docs test-lowest lint install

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

test-docs: .venv/installed
	PATH=$(CURDIR)/$(BIN):$$PATH python .ci/snippets.py

# The tests that lean most on a library. `make test-lowest LOWEST_TESTS=tests` runs them all.
LOWEST_TESTS ?= tests/data tests/backbones tests/released/test_transformers.py tests/released/test_format3.py \
	tests/answers/test_recipes.py tests/answers/test_services.py tests/few_labels/test_graph.py tests/ops/test_distances.py

# The oldest declared version of every library, in an environment of its own.
test-lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest --numprocesses 2 $(LOWEST_TESTS)

.venv/lowest/installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/python -m pip install --quiet --no-compile --only-binary :all: \
		--constraint .venv/lowest/constraints.txt --editable ".[timm,onnx,postgres,test]"
	touch $@

# A broken link or anchor fails the build. The site is then in site/index.html.
docs: .venv/installed
	$(BIN)/mkdocs build --strict

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
