PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PACKAGES := client reports server shared_models simulations

.PHONY: setup demo test lint view

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fedquilt simulate

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --quiet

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
