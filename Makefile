PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := arrow,cluster,contrib,dev,hdf5,human,images,minari,mujoco,onnx,plot,video,zarr
# The demo needs only the package, so it does not wait for the development tools.
CORE := $(VENV)/.core-installed
DEV := $(VENV)/.dev-installed

.PHONY: demo test test-oldest lint format reproduce benchmark smoke

demo: $(CORE)
	$(BIN)/sb3-adversarial demo

test: $(DEV)
	$(BIN)/pytest -n 2 $(ARGS)

test-oldest:
	$(MAKE) test PYTHON=$(OLDEST_PYTHON) VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(DEV)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# make reproduce ONLY=maze/
reproduce: $(DEV)
	$(BIN)/python -m benchmarks paper $(if $(ONLY),--only $(ONLY)) $(ARGS)

# make benchmark SUITE=presets DEMOS=path/to/expert/data
benchmark: $(DEV)
	$(BIN)/pip install -q -c $(CONSTRAINTS) -e '.[benchmarks]'
	$(BIN)/python -m benchmarks $(SUITE) $(if $(DEMOS),--demos $(DEMOS)) $(if $(ONLY),--only $(ONLY)) $(ARGS)

smoke: $(DEV)
	$(BIN)/python -m benchmarks paper --smoke

CONSTRAINTS ?= constraints.txt

# The pip that comes with Python 3.10 gets lost in resolving the extras.
$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=23.1'

$(CORE): setup.cfg $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/pip install -q -c $(CONSTRAINTS) -e .
	touch $@

$(DEV): setup.cfg $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/pip install -q -c $(CONSTRAINTS) -e '.[$(EXTRAS)]'
	touch $@ $(CORE)
