PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PACKAGES := client deployment reports server shared_models simulations

.PHONY: setup bench demo deploy-demo lock test lint view

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fedquilt simulate

# make bench [PARTS="flower predict"] [COHORTS=dir]
bench: setup
	$(BIN)/python benchmarks/bench.py $(PARTS) $(if $(COHORTS),--cohorts "$(COHORTS)")

deploy-demo: setup
	$(BIN)/python examples/deployment/demo.py

# The versions in .venv, for offline installation on Linux x86-64. uv comes with Flower.
lock: setup
	{ echo "$(TORCH)"; $(BIN)/pip list --format freeze --exclude torch --exclude fedquilt; } | \
		$(BIN)/uv pip compile pyproject.toml --constraints - --extra imaging --extra genetics --extra parquet --quiet \
		--python-version 3.11 --python-platform x86_64-manylinux_2_28 \
		--generate-hashes --no-header --no-annotate --output-file requirements.lock

# One thread per worker: workers that each spin on every core slow one another many times over.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --quiet

lint: setup view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/view $(BIN)/lint-imports

# mypy, import-linter and editors need the folders laid out under their import names.
view:
	rm -rf build/view
	mkdir -p build/view/fedquilt
	ln -s $(addprefix ../../../,$(wildcard api/*.py) $(PACKAGES)) build/view/fedquilt/
