PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Most tests wait on real processes, so there are more workers than a small machine has cores.
JOBS ?= 3

.PHONY: help demo quick test home-assistant lint bench env constraints

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: env ## Run the whole system on a generated crowd (FOOTAGE=DIR for PETS or a data set)
	$(BIN)/viewfuse demo $(if $(FOOTAGE),--footage "$(FOOTAGE)")

quick: ## Run the tests that need no root, Docker, footage or other program
	$(MAKE) test JOBS=2 TESTS='-m "not slow" $(TESTS)'

test: env ## Run all the tests (TESTS=tests/common for some, JOBS=0 for one at a time)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) --dist loadgroup --no-loadscope-reorder $(TESTS)

home-assistant: env ## Test against a real Home Assistant, in its own environment (needs micromamba)
	test -x build/home-assistant/bin/python || \
		micromamba create --yes --quiet --no-pyc --prefix $(CURDIR)/build/home-assistant --channel conda-forge python=3.14
	$(BIN)/uv pip install --quiet --python build/home-assistant/bin/python \
		homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0
	HOME_ASSISTANT_PYTHON=$(CURDIR)/build/home-assistant/bin/python \
		$(BIN)/pytest tests/fusion_server/notify/real_home_assistant.py

lint: env ## Check style, types and what may import what
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: env ## Measure speed and memory beside their peers
	$(BIN)/python -m benchmarks

env: $(VENV)/installed ## Make the environment in .venv; the commands above do so themselves

# A Python after 3.15 is newer than the pins, which may have no wheels for it. It gets the newest.
$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "viewfuse needs Python 3.11 or later. Name one: make PYTHON=python3.14")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --disable-pip-version-check --quiet --editable '.[dev]' \
		$$($(BIN)/python -c 'import sys; sys.version_info < (3, 16) and print("-c constraints.txt")')
	touch $@

constraints: env ## Pin the newest version of every dependency, for each Python, in constraints.txt
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-annotate --custom-compile-command 'make constraints' --quiet --output-file constraints.txt
