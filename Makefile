PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Python compiles a module on its first import. Compiling them all while installing would triple pip's time.
INSTALL := $(BIN)/pip install --quiet --no-compile
PINNED := $(INSTALL) --constraint constraints.txt
# The build of torch: cpu, or pypi. On Linux, PyPI's brings gigabytes of CUDA, which only an NVIDIA GPU can use.
TORCH ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 && echo cpu || echo pypi)
TORCH_VERSION := $(shell sed -n 's/^torch==//p' constraints.txt)
CPU_TORCH := torch==$(TORCH_VERSION)+cpu
CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# Each of these files marks a finished install.
WITH_TORCH := $(VENV)/.torch
WITH_PACKAGE := $(VENV)/.package
WITH_CUDA := $(VENV)/.cuda
WITH_BENCHMARKS := $(VENV)/.benchmarks
READY := $(VENV)/.installed
# Without cached bytecode, each process that a test starts would compile torch and transformers again.
unexport PYTHONDONTWRITEBYTECODE
# Tests run in two processes, so each takes one thread. Huge pages spare their large arrays most page faults.
PYTEST := OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
# The libraries that tests compare with, without the packages that their data loaders need.
PEERS := importRosbag==1.0.4 loguru==0.8.0 neurobench==2.3.0 nirtorch==2.6 norse==1.1.0 pbr==7.1.3 sinabs==3.1.3 \
	snntorch==1.0.0 spikingjelly==2.0.0 tonic==1.7.0
EARLIER_JELLIES := 0.0.0.0.12 0.0.0.0.14

.PHONY: install demo test test-slow test-long lint benchmark gpu

install: $(READY)  ## Make .venv, with the package and the tools for development

demo: $(WITH_PACKAGE)  ## Install the package alone, run DistilBERT as spikes, and write results/attn/report.html
	$(BIN)/neuro-sim run experiments/attn.yaml

gpu:  ## Measure three models on an NVIDIA GPU, and check its results against the CPU's, in results/gpu
	@nvidia-smi -L || { echo "nvidia-smi finds no NVIDIA GPU, so nothing was installed." >&2; exit 2; }
	$(MAKE) TORCH=pypi $(WITH_CUDA)
	$(BIN)/neuro-sim check-gpu

test: $(READY)  ## The quick tests, which download nothing
	$(PYTEST) -m "not slow"

test-slow: $(READY)  ## Pretrained models' accuracy, model families, back ends, the wheel and the docs
	$(PYTEST) -m "slow and not long" --durations 15

test-long: $(READY)  ## More cases of each kind, ViT, training runs and the docs' long commands
	$(PYTEST) -m long

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: $(WITH_BENCHMARKS)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/speed.py --avx2
	$(BIN)/python benchmarks/experiment.py
	$(BIN)/python benchmarks/language.py
	$(BIN)/python benchmarks/archives.py distilgpt2 experiments/data/prose.txt
	$(BIN)/python benchmarks/spiking_block.py
	$(BIN)/python benchmarks/spikformer.py
	$(BIN)/python benchmarks/brian2_speed.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/circuit_pricing.py
	$(BIN)/python benchmarks/sanafe_speed.py
	$(BIN)/python benchmarks/mapping.py
	$(BIN)/python benchmarks/designs.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/bits.py
	$(BIN)/python benchmarks/backends.py
	$(BIN)/python benchmarks/modes.py
	$(BIN)/python benchmarks/large_table.py

# A CPU build comes from pip's own sources if they have one, as a mirror may, and else from PyTorch's index.
# Where neither has it, the next install takes PyPI's build. Any build that is installed already stays.
$(WITH_TORCH): constraints.txt
	$(if $(filter cpu pypi,$(TORCH)),,$(error TORCH must be cpu or pypi, not '$(TORCH)'))
	$(PYTHON) -m venv $(VENV)
ifeq ($(TORCH),cpu)
	$(BIN)/pip list 2>/dev/null | grep -q '^torch  *$(TORCH_VERSION)' \
		|| $(INSTALL) --no-deps $(CPU_TORCH) 2>/dev/null \
		|| $(INSTALL) --no-deps --retries 1 --index-url $(CPU_INDEX) $(CPU_TORCH) \
		|| echo "Found no CPU build of torch, so PyPI's is installed, which is several GB larger."
endif
	touch $@

$(WITH_PACKAGE): pyproject.toml $(WITH_TORCH)
	$(PINNED) --editable .
	touch $@

$(READY): pyproject.toml $(WITH_TORCH)
	$(PINNED) --editable ".[dev]"
	$(INSTALL) --no-deps $(PEERS)
	for version in $(EARLIER_JELLIES); do \
		$(INSTALL) --no-deps --upgrade --target $(VENV)/spikingjelly-$$version spikingjelly==$$version || exit; \
	done
	touch $(WITH_PACKAGE) $@

$(WITH_BENCHMARKS): $(READY)
	$(PINNED) --editable ".[benchmark]"
	touch $@

# The environment may have been made where there was no GPU, as on a cluster's login node.
$(WITH_CUDA): pyproject.toml $(WITH_TORCH)
	if $(BIN)/pip list 2>/dev/null | grep -q '^torch .*+cpu'; then $(BIN)/pip uninstall --yes torch; fi
	$(PINNED) --editable ".[gpu,xla-cuda]"
	touch $@
