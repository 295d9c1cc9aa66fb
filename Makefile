PYTHON ?= python3
SIM ?= verilator

VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal
FLOORS := $(VENV)/floors
# Between them, these use every dependency, and the `language` extra. The shipped examples are not
# compared byte for byte, since older FlatBuffers lay the same content out differently.
FLOOR_TESTS := tests/test_floors.py tests/hw/test_isa.py tests/model/test_examples.py \
	tests/model/test_outputs.py tests/model/test_weight_files.py tests/sim/cli/test_examples.py \
	tests/sim/cli/test_inputs.py tests/sim/cli/test_usage.py tests/sim/cosim/test_cache.py \
	tests/sim/cosim/test_toolchain.py tests/sim/test_progress.py tests/model/language

.DEFAULT_GOAL := help
.PHONY: help setup sim sim-full test lint regress floors mutate bench synth

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-9s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo "  SIM=icarus picks the simulator, and ARGS='...' adds options to the command."

$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) \
		and "Python 3.11 or later is needed: name one with make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

setup: $(READY) ## Create .venv, and find or install the simulator
	$(BIN)/systolith setup --backend $(SIM)

# The shell reads GRAPH from the environment, so that spaces and quotes in it need no escaping.
sim: $(READY) ## Run the examples on the RTL, or one graph with GRAPH=file
	$(BIN)/systolith $(if $(GRAPH),run "$$GRAPH",examples) --backend $(SIM) $(ARGS)

sim-full: $(READY) ## Run the examples at their full size
	$(BIN)/systolith examples --full --backend $(SIM) $(ARGS)

test: $(READY) ## Run the tests, apart from the slow ones
	$(PYTEST) -m 'not slow' $(ARGS)

lint: $(READY) ## Check style, types and the imports between the packages
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

regress: $(READY) ## Run the verification regression and the slow tests
	$(BIN)/systolith regress $(ARGS)
	$(PYTEST) -m slow --ignore=tests/hw --ignore=tests/sim/regress/test_interruptions.py
	$(MAKE) floors

floors: ## Run some quick tests with the lowest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear $(FLOORS)
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(FLOORS)/lowest.txt
	$(FLOORS)/bin/pip install --quiet -c $(FLOORS)/lowest.txt -e '.[language]' \
		hypothesis onnxruntime pytest sympy
	$(FLOORS)/bin/pytest -m 'not slow' -k 'not shipped_file' -p no:cacheprovider $(FLOOR_TESTS)

mutate: $(READY) ## Count the seeded faults in the RTL that the regression catches
	$(BIN)/systolith mutate $(ARGS)

bench: $(READY) ## Measure the accelerator's cycles and the simulator's speed
	$(BIN)/python -m benchmarks $(ARGS)

synth: $(READY) ## Place and route the accelerator on an ECP5 FPGA
	$(BIN)/systolith synth $(ARGS)
