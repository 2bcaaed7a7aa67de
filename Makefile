# Each target sets up what it needs, in .venv and build/.
.SILENT:
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
BUILD_NEEDS := "setuptools>=77" "apache-tvm-ffi>=0.1.6"
HIP_RUNTIME ?= $(CURDIR)/build/hip/lib/libamdhip64.so

# The tests sample the other targets.
TARGETS := distinct,native
export AMDKERN_TARGETS ?= $(TARGETS)
export AMDKERN_BUILD_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/amdkern

.PHONY: demo test test-isa wheel bench lint build compilers headers peers clean

demo: TARGETS := native
demo: build .venv/has-demo
	$(BIN)/python examples/generate.py
	echo
	$(BIN)/python examples/perplexity.py
	echo
	$(BIN)/python examples/classify.py

# OpenMP's idle threads would spin on the cores that the other test processes need.
test test-isa: export OMP_WAIT_POLICY = passive

test: compilers .venv/has-test headers peers build/wheels
	$(MAKE) --no-print-directory build
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=load --maxschedchunk=1

test-isa: TARGETS := all
test-isa:
	command -v rocjitsu >/dev/null || { echo "make test-isa needs rocjitsu, AMD's ISA simulator, on PATH: see docs/simulator.md"; exit 2; }
	$(MAKE) --no-print-directory compilers .venv/has-test $(HIP_RUNTIME)
	$(MAKE) --no-print-directory build
	HIP_RUNTIME="$(HIP_RUNTIME)" $(BIN)/pytest --numprocesses=auto --verbose tests/isa

# Only here is every kernel of the twins compiled, so the checks of machine code come before the wheel.
wheel: TARGETS := all
wheel: compilers .venv/has-test
	$(MAKE) --no-print-directory build
	REQUIRE_ALL_TOOLS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=8 tests/test_machine_code.py
	$(BIN)/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist .

bench: build .venv/has-test
	$(BIN)/pytest benchmarks --benchmark-json build/benchmarks.json --benchmark-columns=median,iqr
	$(BIN)/python benchmarks/report.py build/benchmarks.json --plot build/speedups.svg

lint: .venv/has-lint headers
	sh buildlib/install_debian.sh "the C cannot be linted" clang-22 clang-format-22 clang-tidy-22 libomp-22-dev
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy & types=$$!; $(BIN)/python -m buildlib.lint_c; status=$$?; wait $$types && exit $$status

build: .venv/has-build
	missing=$$($(BIN)/python -m buildlib.selection) && { [ -z "$$missing" ] || $(PIP) $$missing; }
	$(BIN)/python setup.py --quiet build_ext --inplace

compilers:
	sh buildlib/install_debian.sh "the tests on the lane model and of the disassembly will be skipped" clang-22 lld-22 llvm-22

# Triton's wheel carries the real HIP and CUDA headers, which a test holds our declarations against.
headers: build/headers/triton
build/headers/triton: | .venv/has-build
	-$(BIN)/pip download --quiet --no-deps --dest build/headers triton && $(BIN)/python -c "import glob, zipfile; \
	  wheel = zipfile.ZipFile(glob.glob('build/headers/*.whl')[0]); \
	  wheel.extractall('build/headers', [name for name in wheel.namelist() if name.endswith('.h')])"
	rm -f build/headers/*.whl

# Outside .venv, where transformers would import them into the demo.
peers: build/torchao build/compressed-tensors build/vllm build/vllm-previous

build/compressed-tensors: | .venv/has-build
	-$(PIP) --no-deps --target $@ compressed-tensors==0.21.0

build/torchao: | .venv/has-build
	-$(PIP) --no-deps --target $@ torchao==0.18.0

# What an isolated build asks pip for on a machine with no compiler, so that its test needs no network.
build/wheels: buildlib/zig.py | .venv/has-build
	-$(BIN)/pip download --quiet --dest $@ $(BUILD_NEEDS) "$$($(BIN)/python -c 'from buildlib import zig; print(zig.REQUIREMENT)')" && touch $@

# vLLM without its own torch, and only as many of its dependencies as its engine imports.
build/vllm: tests/vllm/requirements.txt | .venv/has-build
	rm -rf $@
	-$(PIP) --no-compile --no-deps --target $@ --requirement $<

build/vllm-previous: | .venv/has-build
	-$(PIP) --no-compile --no-deps --target $@ vllm==0.35.0

$(HIP_RUNTIME):
	command -v micromamba >/dev/null || { echo "make test-isa needs HIP_RUNTIME=/path/to/libamdhip64.so, or micromamba to fetch one"; exit 2; }
	micromamba create --quiet --yes --prefix build/hip --channel conda-forge hip-runtime-amd=6.3.3

.venv/has-build: Makefile
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) $(BUILD_NEEDS)
	echo "$(CURDIR)/python" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/amdkern.pth"
	printf '#!/bin/sh\nexec "$$(dirname "$$(readlink -f "$$0")")/python" -m amdkern "$$@"\n' > $(BIN)/amdkern
	chmod +x $(BIN)/amdkern
	touch $@

# A torch that is already there stays: it may be the one for this machine's GPU.
.venv/has-torch: .venv/has-build
	$(BIN)/python -c "import torch" 2>/dev/null || $(PIP) $(TORCH)
	$(PIP) "numpy>=2.1"
	touch $@

.venv/has-demo: .venv/has-torch
	$(PIP) "transformers>=5.27" accelerate pillow scikit-image
	touch $@

# timm asks for torchvision, which would bring another torch. The tests need none of it.
.venv/has-test: .venv/has-torch
	$(PIP) pytest pytest-xdist pytest-benchmark expecttest matplotlib tqdm "transformers>=5.27" diffusers accelerate peft
	$(PIP) --no-deps --target build/timm --upgrade timm
	touch $@

# mypy reads the libraries that the package imports.
.venv/has-lint: .venv/has-torch
	$(PIP) ruff==0.17.8 mypy==2.5.0 "transformers>=5.27"
	touch $@

clean:
	rm -rf build python/amdkern/*.so
