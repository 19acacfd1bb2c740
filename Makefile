PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench model papers

demo: .venv/base
	$(BIN)/petac demo

# Each of the two processes takes one thread for numpy and torch, whose threads would otherwise wait for each other.
# The tests start Python about a hundred times, so bytecode is kept. glibc keeps freed memory, as it does in a worker.
test: .venv/dev tests/ohif_suv/node_modules
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= MALLOC_MMAP_THRESHOLD_=268435456 MALLOC_TRIM_THRESHOLD_=1073741824 \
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

# Trains the shipped model further, on exams that are simulated from the three folders of CTs in $(DATA). The same
# command goes on after an interruption.
DATA ?= ../shared/data
WORK ?= .
HELD_OUT := cptac-pda-00249 radiogenomics-001 pelvic-ref-005 pelvic-ref-003 crlm-1004
SIMULATE = $(BIN)/petac simulate $(addprefix --ct $(DATA)/,ct ct-more ct-whole-body) $(addprefix --hold-out ,$(HELD_OUT))
model: .venv/dev
	$(SIMULATE) --count 2000 -o $(WORK)/cohort
	$(BIN)/petac train default --cohort $(WORK)/cohort --from default -o $(WORK)/runs/default
	$(BIN)/petac export $(WORK)/runs/default --no-inherit-limits --card training/credits.toml \
		--card training/shipped_card.toml -o $(WORK)/runs/default/bundle

# Trains the papers' networks at the reduced sizes of models/papers.
PAPERS = $(WORK)/runs/papers
papers: $(addprefix $(PAPERS)/bundles/,dong2019 ma2024-suv ma2024-nyul)

$(PAPERS)/bundles/dong%: | .venv/dev
	$(SIMULATE) --count 2000 -o $(WORK)/cohort
	$(BIN)/petac train models/papers/$(@F).toml --cohort $(WORK)/cohort -o $(PAPERS)/$(@F)
	$(BIN)/petac export $(PAPERS)/$(@F) --card training/credits.toml -o $@

$(PAPERS)/bundles/ma%: | .venv/dev
	$(SIMULATE) --whole --count 360 -o $(PAPERS)/whole-bodies
	$(BIN)/petac train models/papers/$(@F).toml --cohort $(PAPERS)/whole-bodies -o $(PAPERS)/$(@F)
	$(BIN)/petac export $(PAPERS)/$(@F) --card training/credits.toml -o $@
