# Each target makes its own virtual environment.
PYTHON ?= python3

# The major version of CUDA that the driver supports; empty on a machine with no GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(filter 12,$(CUDA)),cu12,cu13)

.PHONY: demo test lint

demo: .venv-demo/ready
	.venv-demo/bin/python examples/roads.py --device $(if $(CUDA),cuda,cpu)

test: .venv/ready
	.venv/bin/python -m pytest -n auto $(PYTEST_ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable ".[demo$(if $(CUDA),$(comma)$(GPU_EXTRA))]"
	touch $@

# The tests need numba-cuda even with no GPU: they run its simulator and compile to PTX.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev,$(GPU_EXTRA)]" torch==2.13.0 \
		$(if $(CUDA),$(GPU_EXTRA:cu%=cupy-cuda%x))
	touch $@

comma := ,
