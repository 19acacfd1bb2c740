PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench model

demo: .venv/base
	$(BIN)/petac demo

test: .venv/dev tests/ohif_suv/node_modules
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/base

# Without Node.js, the one test that needs this skips.
tests/ohif_suv/node_modules: tests/ohif_suv/package-lock.json
	if command -v npm >/dev/null; then npm ci --prefix tests/ohif_suv; fi

bench: .venv/dev
	$(BIN)/python -m benchmarks.speed

# Trains the shipped model again, from the CTs in $(CT). The same command goes on after an interruption.
CT ?= ../shared/data/ct
model: .venv/dev
	$(BIN)/petac simulate --ct $(CT) --count 2600 --hold-out crlm-1004 --hold-out radiogenomics-001 -o cohort
	$(BIN)/petac train default --cohort cohort -o runs/default
	$(BIN)/petac export runs/default --card training/shipped_card.toml -o runs/default/bundle
