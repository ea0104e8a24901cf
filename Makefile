PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint calibrate interop bench

demo: .venv/installed
	$(BIN)/pytest --target reference

test: .venv/installed-dev
	$(BIN)/pytest -n 3

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

calibrate: .venv/installed
	$(BIN)/mcp-acceptance calibrate --quick

interop: .venv/installed-dev
	$(BIN)/pytest interop

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or newer is required: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@ .venv/installed
