PYTHON ?= python3
export PYTHON
BIN = .venv/bin

.PHONY: demo test test-vm lint test-gpu

demo:
	@scripts/setup.sh demo
	@$(BIN)/nodeproof lab demo

test: lint
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not vm and not slow"

# One process, so that all the tests share two virtual machines.
test-vm:
	@scripts/setup.sh vm
	$(BIN)/pytest -m "vm or slow"

lint:
	@scripts/setup.sh test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs nothing: it needs only Python, pytest, the NVIDIA driver and a libnccl.
test-gpu:
	NODEPROOF_REQUIRE_GPU=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTHON) -m pytest --confcutdir tests/gpu -s tests/gpu
