PYTHON ?= python3
JOBS ?= 3
BIN := .venv/bin
NPM := PATH="$(CURDIR)/.venv/node/bin:$$PATH" npm --no-update-notifier --no-audit --no-fund
SOURCES := core monitoring ledger activities workflows client worker api integrations scenarios web service cli benchmarks
# Type-checked one by one, since their modules share names.
EXAMPLES := $(sort $(dir $(wildcard examples/*/*.py)))

# Tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test test-all test-slow check bench bench-log bench-limits bench-filter chaos fuzz setup setup-all tools types docs pins

run: setup
	$(BIN)/handoff up

demo: setup
	$(BIN)/handoff demo --out build/demo

test: setup
	$(BIN)/pytest -m "not slow" -n $(JOBS) --dist worksteal

test-slow: setup-all
	$(BIN)/pytest -m slow -n $(JOBS) --dist worksteal

test-all: test test-slow

# The tools look for a folder named after the package, so they see the checkout through a link.
check: setup-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/view && ln -sfn ../.. .venv/view/handoff_workbench
	cd .venv/view && ../bin/mypy --config-file ../../pyproject.toml $(SOURCES:%=-p handoff_workbench.%)
	cd .venv/view && for folder in $(EXAMPLES); do \
		MYPYPATH=../../$$folder ../bin/mypy --config-file ../../pyproject.toml \
		--explicit-package-bases ../../$$folder*.py || exit 1; done
	cd .venv/view && ../bin/lint-imports ../../pyproject.toml --no-cache
	$(NPM) --prefix typescript run check
	$(NPM) --prefix examples run check

bench: setup .venv/frameworks
	$(BIN)/python -m handoff_workbench.benchmarks.run build/bench.json

bench-log: setup
	$(BIN)/python -m handoff_workbench.benchmarks.run build/bench-log.json audit_log

bench-limits: setup
	$(BIN)/python -m handoff_workbench.benchmarks.run build/bench-limits.json oversize

bench-filter: setup
	$(BIN)/python -m handoff_workbench.benchmarks.run build/bench-filter.json leaks

# A minute for each parser. What breaks one is left in build/fuzz.
fuzz: setup .venv/frameworks
	for name in $$($(BIN)/python -c "from handoff_workbench.tests.faults.parsers import PARSERS; print(*PARSERS)"); do \
		$(BIN)/python -m handoff_workbench.tests.faults.fuzz $$name build/fuzz || exit 1; done

chaos: setup
	$(BIN)/python -m handoff_workbench.tests.faults.chaos build/chaos.json $(if $(SEED),--seed $(SEED)) \
		$(if $(WITHOUT),--without $(WITHOUT)) $(if $(BREAK),--break $(BREAK) --handoffs 60 --faults 20)

setup: .venv/installed
	@$(BIN)/python -m handoff_workbench.service.temporal_binary

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Also the agent frameworks and Node, which only the checks and the slow tests need.
setup-all: setup .venv/frameworks .venv/sqlite-server/installed typescript/dist/index.js examples/node_modules/.package-lock.json

# Tests import a small part of the frameworks, so compiling all of them would waste minutes.
.venv/frameworks: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev,dev-frameworks]"
	touch $@

# The SQLite MCP server needs version 1 of the MCP SDK, so it has an environment of its own.
.venv/sqlite-server/installed: | .venv/installed
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mcp-server-sqlite==2025.4.25 mcp==1.30.0
	touch $@

# Node 20 is the oldest that the TypeScript client supports. The snippets' tests run on it.
.venv/node/installed: PACKAGE := nodejs==22.22.3
.venv/node20/installed: PACKAGE := nodejs==20.20.2
.venv/node/installed .venv/node20/installed: | .venv/installed
	$(BIN)/python -c "import asyncio, pathlib; \
	from handoff_workbench.service.temporal_binary import install, read_settings; \
	asyncio.run(install(read_settings().conda_channel, '$(PACKAGE)', pathlib.Path('$(@D)').resolve()))"
	touch $@

%/node_modules/.package-lock.json: %/package-lock.json | .venv/node/installed
	$(NPM) --prefix $* ci

typescript/dist/index.js: $(wildcard typescript/src/*.ts) typescript/node_modules/.package-lock.json
	$(NPM) --prefix typescript run build

# The TypeScript client's types, from the schemas in the OpenAPI document.
TYPES ?= typescript/src/openapi.ts
types: .venv/installed typescript/node_modules/.package-lock.json
	$(BIN)/python -c "import json; from handoff_workbench.api.app import build_app; \
	print(json.dumps(build_app(None).openapi() | {'paths': {}}))" \
	| $(NPM) --prefix typescript run --silent types -- --output $(abspath $(TYPES))

# The references for the commands and for the Python interface, from the code.
docs: .venv/installed
	$(BIN)/python -m handoff_workbench.tests.docs.generate

# Programs for the tests: Open Policy Agent for the veto, and those that check deploy/.
TOOLS := $(addprefix $(BIN)/,opa docker-compose helm)
$(BIN)/opa: PACKAGE := opa==1.17.0
$(BIN)/docker-compose: PACKAGE := docker-compose==5.5.1
$(BIN)/helm: PACKAGE := kubernetes-helm==4.2.0
tools: $(TOOLS)
$(TOOLS): | .venv/installed
	$(BIN)/python -c "import asyncio, pathlib; \
	from handoff_workbench.service.temporal_binary import fetch, read_settings; \
	asyncio.run(fetch(read_settings().conda_channel, '$(PACKAGE)', '$(@F)', pathlib.Path('$@')))"

# Moves every pin to the newest version that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --editable ".[dev,dev-frameworks]"
	build/pins/bin/pip freeze --exclude-editable > constraints.txt
