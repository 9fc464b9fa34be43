PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: help demo test readers lint format kafka bench fuzz chaos reference clean

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: $(VENV)/.base ## Watch the worker guard a topic on an embedded broker
	$(BIN)/covenant demo

test: $(VENV)/.dev ## Run the tests; those on real Kafka need Java 17 and Maven
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

readers: $(VENV)/readers/datamodel-code-generator/.done $(VENV)/readers/datacontract-cli/.done ## Install the tools that tests give our exports to

lint: $(VENV)/.dev ## Run ruff, mypy and the import rules
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

kafka: $(VENV)/.dev ## Run Apache Kafka on loopback until interrupted
	$(BIN)/python -m tests.support.kafka_broker $(ARGS)

bench: $(VENV)/.dev $(VENV)/.bench ## Compare speed and memory with peers
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.dev ## Hold the fast path to the exact judge over 20 million records
	$(BIN)/python -m tests.fuzz $(ARGS)

chaos: $(VENV)/.dev ## Run three workers on three brokers through crashes, outages and quotas
	$(BIN)/python -m tests.chaos $(ARGS)

reference: $(VENV)/.dev ## Rewrite the rule reference and the JSON Schema from the code
	$(BIN)/python -m tests.support.generated

clean: ## Remove the virtual environment and caches
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# Each has an environment of its own, so that its pinned libraries do not replace ours.
$(VENV)/readers/%/.done: | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $*
	@touch $@

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
