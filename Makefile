PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin

# The first candidate that runs and has the required version. `make PYTHON=/path/to/python` overrides the search.
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 python "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)"; do \
	"$$candidate" -c 'import sys; assert "%d.%d" % sys.version_info[:2] == "$(PYTHON_VERSION)"; print(sys.executable)' \
		2>/dev/null && break; done)

.PHONY: demo test lint

.venv/.installed: pyproject.toml .python-version
	$(if $(PYTHON),,$(error Striate needs Python $(PYTHON_VERSION), and none was found. Install it from python.org, \
		or with `uv python install $(PYTHON_VERSION)`, and run make again))
	$(BIN)/python -V 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/.installed
	$(BIN)/striate demo

# Most tests keep one core busy, so two processes with a thread each finish sooner.
test: .venv/.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
