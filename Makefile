# Each target builds .venv first, with what it needs and at the versions in constraints.txt.
PYTHON ?= python3.15
BIN := .venv/bin
FULL := torch,pipeline,test,lint
PIP := $(BIN)/python -m pip install --quiet
PINNED := --constraint constraints.txt --only-binary :all: --no-binary antlr4-python3-runtime

.PHONY: report test lint demo lab site benchmark

report: .venv/.report  ## every table and figure, from the committed records
	$(BIN)/advcost report

test: .venv/.full
	$(BIN)/python -m pytest

lint: .venv/.full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.full  ## train, attack and report on the digits, into scratch/digits
	$(BIN)/advcost run --params params.digits.yaml

lab: .venv/.full  ## pass Jupyter's options as OPTIONS="..."
	$(PIP) $(PINNED) --editable '.[lab]'
	$(BIN)/jupyter lab --config .jupyter/config.py $(OPTIONS)

site: .venv/.report  ## the notebooks and docs as static pages, in scratch/site
	$(PIP) $(PINNED) --editable '.[site]'
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir scratch/doctrees . scratch/site
	cp scratch/site/README.html scratch/site/index.html

benchmark: .venv/.full
	$(PIP) --no-deps --upgrade --target benchmarks/.peers --requirement benchmarks/peers.txt
	$(BIN)/python benchmarks/attacks.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/noise.py
	$(BIN)/python benchmarks/masked.py
	$(BIN)/python benchmarks/sampling.py
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/hardening.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.report: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) $(PINNED) --editable .
	touch $@

.venv/.full: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) $(PINNED) --editable '.[$(FULL)]'
	touch $@ .venv/.report
