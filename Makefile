PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RESULTS ?= build/bench
GPU_TESTS ?= tests/cuda tests/api tests/frontend tests/gradients tests/lowering \
	tests/codegen/test_math.py tests/runtime/test_program.py
TENFOLD_FUZZ_EXAMPLES ?= 20000

.PHONY: demo test test-gpu test-torch test-integration test-portable fuzz lint bench docs clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -n auto -q $(PYTEST_FLAGS)

# Each worker holds a CUDA context, which takes some hundred MB of the device's memory.
test-gpu: $(VENV)/installed
	$(BIN)/python -m pip show --quiet pycuda || $(BIN)/python -m pip install --editable '.[cuda]'
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --device cuda $(GPU_TESTS)

# One test downloads distilgpt2, of 350 MB, from Hugging Face.
test-torch: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[test-torch,gpt2]'
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -q tests/pytorch

# The tests of the HTML page need chromium and chromedriver on the path.
test-integration: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[test-integration]'
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -q tests/integration

# Other Pythons, older dependencies and other CPUs. With PORTABLE=--full it runs far more tests.
test-portable: $(VENV)/installed
	$(BIN)/python scripts/run_portable_tests.py $(PORTABLE)

fuzz: $(VENV)/installed
	TENFOLD_FUZZ_EXAMPLES=$(TENFOLD_FUZZ_EXAMPLES) $(BIN)/python -m pytest -n auto -q \
		tests/fuzz tests/fuzz_ir tests/fuzz_python tests/gradients/test_random_points.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Progress goes to the terminal, and the tables and the plot to $(RESULTS).
bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench,gpt2]'
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/compare.py --plot $(RESULTS)/workloads.png > $(RESULTS)/workloads.md
	$(BIN)/python benchmarks/compile_time.py > $(RESULTS)/compile_time.md
	$(BIN)/python benchmarks/sweep.py > $(RESULTS)/sweeps.md
	$(BIN)/python benchmarks/compare_programs.py > $(RESULTS)/programs.md
	$(BIN)/python benchmarks/compare_gpt2.py > $(RESULTS)/gpt2.md
	$(BIN)/python benchmarks/compare_training.py > $(RESULTS)/training.md
	@cat $(RESULTS)/workloads.md
	@echo "All the tables, and the plot, are in $(RESULTS)."

docs: $(VENV)/installed
	$(BIN)/python scripts/generate_reference.py

clean:
	rm -rf $(VENV) build *.egg-info

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
