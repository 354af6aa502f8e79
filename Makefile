# `make run` and `make test` are all the set-up there is: each installs into .venv when it must.
PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --constraint constraints.txt
CUDA = $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo cuda)

.PHONY: run test check bench frameworks

run: .venv/run.stamp
	$(BIN)/offhook serve $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest $(ARGS)

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

# Pipecat and LiveKit Agents, which call offhook in the tests. Their pins conflict with its own.
frameworks: .venv/frameworks.stamp

.venv/frameworks.stamp: tests/frameworks/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/frameworks
	.venv/frameworks/bin/pip install --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.$(CUDA:%=[%])'
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev$(CUDA:%=,%)]'
	$(INSTALL) --no-deps trl  # the tests read its chat templates, and never import it
	touch $@ .venv/run.stamp
