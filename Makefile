PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test install check kafka bench-store bench-join bench-features

demo: .venv/.demo
	$(BIN)/fifojoin demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

install: .venv/.all

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/.base
	exec $(BIN)/python -m devtools.kafka

bench-store bench-join bench-features: install
	$(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: EXTRAS := [train]
.venv/.all: EXTRAS := [all,dev]
.venv/.base .venv/.demo .venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".$(EXTRAS)"
	touch $@
