PYTHON ?= python3
BIN := .venv/bin
SOURCES := core ledger activities workflows client worker api integrations scenarios web cli benchmarks

.PHONY: run demo test test-all test-slow check bench bench-log setup pins

run: setup
	$(BIN)/handoff up

demo: setup
	$(BIN)/handoff demo --out build/demo

test: setup
	$(BIN)/pytest -m "not slow"

test-slow: setup
	$(BIN)/pytest -m slow

test-all: test test-slow

# The tools look for a folder named after the package, so they see the checkout through a link.
check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/view && ln -sfn ../.. .venv/view/handoff_workbench
	cd .venv/view && ../bin/mypy --config-file ../../pyproject.toml $(SOURCES:%=-p handoff_workbench.%)
	cd .venv/view && ../bin/mypy --config-file ../../pyproject.toml --no-namespace-packages $(abspath $(wildcard examples/*/*.py))
	cd .venv/view && ../bin/lint-imports ../../pyproject.toml --no-cache

bench: setup
	$(BIN)/python -m handoff_workbench.benchmarks.run build/bench.json

bench-log: setup
	$(BIN)/python -m handoff_workbench.benchmarks.audit_log build/bench-log.json

setup: .venv/installed
	@$(BIN)/python -m handoff_workbench.cli.stack.binary

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Open Policy Agent, for the tests of the veto.
$(BIN)/opa: | .venv/installed
	$(BIN)/python -c "import asyncio, pathlib; \
	from handoff_workbench.cli.stack.binary import fetch, read_settings; \
	asyncio.run(fetch(read_settings().conda_channel, 'opa==1.17.0', 'opa', pathlib.Path('$@')))"

# Moves every pin to the newest version that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --editable ".[dev]"
	build/pins/bin/pip freeze --exclude-editable > constraints.txt
