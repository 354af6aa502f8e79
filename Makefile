# `make run` and `make test` are all the set-up there is: each installs into .venv when it must.
PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --constraint constraints.txt

.PHONY: run test check bench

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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/run.stamp
