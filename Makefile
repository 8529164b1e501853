PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PEERS := $(VENV)/.peers

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/neurodyn demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For one section: make benchmark ARGS="training --threads 2"
benchmark: $(PEERS)
	$(BIN)/python tests/benchmarks/run.py $(ARGS)

# SpikingJelly's own requirements would bring torchvision and torchaudio, which its neurons do not use.
$(PEERS): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt "loguru<1" tqdm
	$(BIN)/pip install --quiet --no-deps spikingjelly==2.0.0
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
