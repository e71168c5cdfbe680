# Each target installs and builds what it needs. To share one environment between checkouts, pass
# VENV: the extension is built into python/spotweld, and PYTHONPATH picks this checkout's.

VENV ?= .venv
# nproc heeds the affinity mask.
JOBS ?= $(shell env -u OMP_NUM_THREADS nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
BIN := $(abspath $(VENV))/bin
BUILD := build/dev
CPP_FILES = $(shell find include src tests examples -name '*.cpp' -o -name '*.[ch]')
# Idle OpenMP threads would spin on the cores that the other workers need.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal

export PYTHONPATH := $(CURDIR)/python
# Relative paths let build/dev and a wheel's build share what ccache holds.
export CCACHE_BASEDIR ?= $(or $(shell ccache --get-config base_dir 2>/dev/null),$(CURDIR))

.PHONY: build extension demo test test-long test-emulated fuzz replay bench lint format setup configure clean
.PHONY: runner quick cliffs op-db fuzz-programs wheel test-package test-oldest

build: extension
	cmake --build $(BUILD) --parallel $(JOBS)

# With bytecode, as after an install: the import is part of the first call's time.
extension: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target _core
	@$(BIN)/python -m compileall -q python

runner: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target spotweld_run

demo: extension
	$(BIN)/python examples/demo.py

test: build
	@scripts/install-system-packages gfortran
	ctest --preset dev --parallel $(JOBS)
	$(PYTEST) -m "not long"

QUICK_TESTS := ops/test_every_op.py ops/test_mutation.py test_regions.py test_autograd.py \
  jit/test_programs.py

quick: extension
	$(PYTEST) --target cpu -m "not long" $(addprefix tests/python/,$(QUICK_TESTS)) $(ARGS)

test-long: extension runner
	$(PYTEST) -m long

OLDEST_TORCH := $(shell sed -n 's/.*"torch>=\([0-9.]*\)".*/torch==\1.*/p' pyproject.toml)
OLDEST_VENV ?= build/oldest

# The extension links no PyTorch, so one build serves both environments.
test-oldest: build
	@scripts/install-system-packages gfortran
	@scripts/create-venv $(OLDEST_VENV) '$(OLDEST_TORCH)'
	$(subst $(BIN),$(OLDEST_VENV)/bin,$(PYTEST)) -m "not long" $(ARGS)

wheel: setup
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/build-wheel $(abspath $(VENV))

# For example: make test-package ARGS="-k wheel"
test-package: wheel
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m pytest tests/package $(ARGS)

# What runs on a GPU, emulated or real. `make test` has the part that is marked also_emulated.
GPU_TESTS := tests/python/fuser_cases tests/python/ops tests/python/test_gradients.py

test-emulated: extension
	cmake --build $(BUILD) --parallel $(JOBS) --target spotweld_emulator
	$(PYTEST) --target emulated -m "not long" $(GPU_TESTS)

SEEDS ?= 1000:20999
fuzz: build
	SPOTWELD_SEEDS=$(SEEDS) $(BUILD)/tests/cpp/spotweld_tests --gtest_filter='RandomGraphs.*'

SWEEP := PYTHONPATH=$(PYTHONPATH):$(CURDIR)/tests/python $(BIN)/python -m

# For example: make op-db ARGS="--samples 4 --seconds 200 --resume"
op-db: extension
	$(SWEEP) sweeps.op_db $(or $(ARGS),--table docs/operator-table.md)

# For example: make fuzz-programs ARGS="0:999 cpu emulated/10"
fuzz-programs: build
	$(SWEEP) sweeps.fuzz $(or $(ARGS),0:109999 interpreter cpu backend/10 emulated/100 dynamo/20 jit/7)

# Runs a preset's tests. They are not optimised, so they try fewer random graphs.
define test-preset
	@scripts/install-system-packages $(2)
	cmake --preset $(1) >/dev/null
	cmake --build build/$(1) --parallel $(JOBS)
	SPOTWELD_SEEDS=$${SPOTWELD_SEEDS:-0:40} ctest --preset $(1) --parallel $(JOBS)
endef
CLANG_PACKAGES ?= clang-19 libclang-rt-19-dev
.PHONY: test-asan test-tsan test-windows test-machines test-maths fuzz-parsers

test-asan test-tsan:
	$(call test-preset,$(@:test-%=%),$(CLANG_PACKAGES))

test-windows:
	$(call test-preset,windows,g++-mingw-w64-x86-64-posix wine wine64)

test-machines: build
	SPOTWELD_CROSS=1 ctest --preset dev --parallel $(JOBS)

.PHONY: test-objects-arm64 test-objects-windows test-objects-x86 fuzz-models
ELSEWHERE = $(PYTEST) tests/python/deploy/test_objects.py -m elsewhere -k

test-objects-arm64: extension
	@scripts/install-system-packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	$(ELSEWHERE) arm64

test-objects-windows: extension
	@scripts/install-system-packages gcc-mingw-w64-x86-64-posix wine wine64
	$(ELSEWHERE) windows

test-objects-x86: extension
	@scripts/install-system-packages qemu-user
	$(ELSEWHERE) _x86

# For example: make fuzz-models ARGS=0:999
fuzz-models: extension runner
	$(SWEEP) sweeps.damaged_models $(or $(ARGS),0:19999)

# For example: make test-maths ARGS="exp log"
test-maths: configure
	@scripts/install-system-packages libsleef-dev
	cmake $(BUILD) >/dev/null
	cmake --build $(BUILD) --parallel $(JOBS) --target every_float
	$(BUILD)/tests/sweeps/every_float $(ARGS)

FUZZ_SECONDS ?= 120
fuzz-parsers:
	@scripts/install-system-packages $(CLANG_PACKAGES)
	cmake --preset asan >/dev/null
	cmake --build build/asan --parallel $(JOBS) --target fuzz_graph_text fuzz_torchscript_text
	for name in graph_text torchscript_text; do \
	  mkdir -p build/asan/corpus/$$name && \
	  build/asan/tests/fuzz/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	    -artifact_prefix=build/asan/ build/asan/corpus/$$name tests/fuzz/seeds/$$name || exit; \
	done

replay: build
	SPOTWELD_GRAPH='$(GRAPH)' $(BUILD)/tests/cpp/spotweld_tests --gtest_filter='GraphText.Replays'

BENCHMARKS := fusions engines products jobs sparse_dense recurrences deployment generation
CHOSEN := $(filter $(BENCHMARKS),$(firstword $(ARGS)))

# Runs them all, or the one that ARGS begins with. For example: make bench ARGS="engines bert_base"
bench: extension runner
	@$(BIN)/uv pip install --quiet --python $(BIN)/python -r pyproject.toml --extra bench
	@set -ex; for name in $(subst fusions,scoreboard,$(or $(CHOSEN),$(if $(ARGS),fusions,$(BENCHMARKS)))); do \
	  $(BIN)/python bench/$$name.py $(wordlist $(if $(CHOSEN),2,1),$(words $(ARGS)),$(ARGS)); \
	done

cliffs: extension
	$(BIN)/python bench/cliffs.py $(ARGS)

# Compiles the scoreboard's kernels for two GPUs, and needs neither.
cuda-report: extension
	$(BIN)/python bench/cuda_kernels.py $(ARGS)

# The next five install nothing, and need no network or LLVM. They use PYTHON as it is.
PYTHON ?= $(firstword $(wildcard $(BIN)/python) python3)
GPU_PACKAGE := $(CURDIR)/build/gpu/python
ON_GPU = PYTHONPATH='$(GPU_PACKAGE)' $(PYTHON)
GPU_WORKERS = $(shell $(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses $(JOBS))
GPU_PYTEST = OMP_NUM_THREADS=1 $(ON_GPU) -m pytest $(GPU_WORKERS) -o pythonpath=tests/python -m "not long"
BUILD_FOR_GPU = CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PYTHON) scripts/build-for-gpu build/gpu
# Both kinds of GPU take the same list. Each skips the tests that are for the other.
CUDA_ONLY_TESTS := tests/python/cuda/test_hardware.py tests/python/cuda/test_cuda_only.py \
  tests/python/sparse/test_gpu.py $(GPU_TESTS)
.PHONY: cuda-report gpu-package test-gpu bench-gpu test-cuda-only gpu-report

gpu-package:
	@$(PYTHON) scripts/require-gpu $(if $(filter test-gpu,$(MAKECMDGOALS)),pytest)
	$(BUILD_FOR_GPU)

test-gpu: gpu-package
	$(GPU_PYTEST) --target cuda $(CUDA_ONLY_TESTS) $(ARGS)

# The build and the tests of test-gpu, on the emulator.
test-cuda-only:
	$(BUILD_FOR_GPU) --emulator
	SPOTWELD_EMULATOR_BUILD=build/gpu $(GPU_PYTEST) --target emulated $(CUDA_ONLY_TESTS) $(ARGS)

# For example: make gpu-report ARGS="--emulated --seconds 300"
gpu-report:
	exec $(PYTHON) -B scripts/gpu_report --jobs $(JOBS) $(ARGS) -- $(CUDA_ONLY_TESTS)

bench-gpu: gpu-package
	$(ON_GPU) bench/sparse.py standard --device cuda
	$(ON_GPU) bench/sparse.py harder --device cuda
	$(ON_GPU) bench/gpu_scoreboard.py $(ARGS)

lint: configure
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/check_portability.py
	$(BIN)/python tools/check_layers.py
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	@for group in src/spotweld/* src/bindings tests/cpp tests/emulator tests/sweeps tests/fuzz \
	  src/api src/runner tests/api examples/cpp examples/deploy tests/windows/without_llvm.cpp; do \
	  find $$group -name '*.cpp' | sort | xargs -r -n 10; \
	done | xargs -L 1 -P $(JOBS) scripts/tidy $(BIN)/clang-tidy $(BUILD)

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CPP_FILES)

setup:
	@scripts/install-system-packages
	@scripts/create-venv $(VENV)

configure: setup
	@test -f $(BUILD)/build.ninja || cmake --preset dev -DPython_EXECUTABLE=$(BIN)/python

clean:
	rm -rf build dist python/spotweld/*.so
