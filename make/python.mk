# The Python package, and the linters for all Python in the repository.

PYTHON ?= python3
VENV := $(TARGET_DIR)/venv
WHEELS := $(TARGET_DIR)/wheels
PYTHON_CRATE := --manifest-path ffi/python/Cargo.toml
PYTHON_ENV := CARGO_TARGET_DIR=$(TARGET_DIR) PYO3_PYTHON=$(VENV)/bin/python \
    PYO3_BUILD_EXTENSION_MODULE=1

PACKAGES += python3-venv
CHECKS += check-python
TESTS += test-python

.PHONY: wheel develop-python bench-python

$(VENV)/ready: ffi/python/requirements-dev.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

wheel: $(VENV)/ready ## The Python package
	rm -rf $(WHEELS)
	$(PYTHON_ENV) $(VENV)/bin/maturin build $(PYTHON_CRATE) --profile $(PROFILE) --out $(WHEELS)

develop-python: $(VENV)/ready
	$(MAKE) wheel PROFILE=$(or $(DEVELOP_PROFILE),dev)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps \
	    $(WHEELS)/*.whl

# stubtest compares the stub file with the compiled module.
check-python: develop-python
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(CARGO) fmt $(PYTHON_CRATE) --check
	$(PYTHON_ENV) $(CARGO) clippy $(PYTHON_CRATE) --all-targets -- -D warnings
	$(VENV)/bin/mypy
	cd $(VENV) && bin/python -m mypy.stubtest onesided

test-python: develop-python ## The Python tests
	MPIRUN='$(MPIRUN)' $(VENV)/bin/pytest -q -p no:cacheprovider ffi/python/tests/test_*.py

bench-python: DEVELOP_PROFILE = release
bench-python: develop-python ## Python's batches against Rust's
	$(PYTHON_ENV) $(CARGO) build $(PYTHON_CRATE) --release --example batch
	MPIRUN='$(MPIRUN)' $(VENV)/bin/python benches/python/batch.py $(TARGET_DIR)/release/examples/batch

# PyTorch is too large for `make test`. TORCH_PYTHON names an interpreter that has it already.
TORCH_PYTHON ?= $(PYTHON)
TORCH_VENV := $(TARGET_DIR)/venv-torch

.PHONY: test-torch
test-torch: develop-python ## Long: PyTorch's tensors and torchrun
	$(TORCH_PYTHON) -m venv --system-site-packages $(TORCH_VENV)
	$(TORCH_VENV)/bin/pip install --quiet --disable-pip-version-check torch pytest ml_dtypes
	$(TORCH_VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps \
	    $(WHEELS)/*.whl
	$(TORCH_VENV)/bin/python -m pytest -q -p no:cacheprovider ffi/python/tests/pytorch
