# make run ARGS="dataset=sst2 limit=100" OUT=outputs/sst2
PYTHON ?= python3
VENV ?= .venv
OUT ?= outputs
ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# The folder reaches commands as a variable, so that no character in its name means anything to the shell.
export ICL_LAB_OUT := $(value OUT)

.PHONY: run install tables status report test test-slurm test-install check bench

run: install
	$(BIN)/python launch.py -m cipher=bijective,nonbijective shuffle=0.1,0.3,0.6 "output_dir='$$ICL_LAB_OUT'" $(ARGS)
	@$(BIN)/python launch.py tables "$$ICL_LAB_OUT"

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) ".[dev]"
	touch $@

$(VENV)/.installed-bench: $(VENV)/.installed
	$(INSTALL) ".[bench]"
	touch $@

tables status report: install
	@$(BIN)/python launch.py $@ "$$ICL_LAB_OUT"

test: install
	$(BIN)/python -m pytest --numprocesses=2 $(ARGS)

test-slurm: install
	tests/slurm/in-private-network $(BIN)/python -m pytest -m slurm tests/slurm $(ARGS)

test-install: install
	tests/installed/check $(BIN)/python

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.run $(ARGS)
