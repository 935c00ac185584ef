PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# Tests mostly wait on servers, so more workers than cores still pays. A file stays on one
# worker, because some files start a sandbox of their own.
WORKERS ?= 4

.PHONY: run test lint soak bench compiled clean

run: compiled
	PATH="$(CURDIR)/$(BIN):$$PATH" python examples/demo.py

test: lint compiled
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: compiled
	PYTHONPATH=tests $(BIN)/python -m simulation --histories 100000
	PYTHONPATH=tests $(BIN)/python -m soak

bench: compiled
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-bench.txt
	$(BIN)/python -m benchmarks

# As an install would. Under PYTHONDONTWRITEBYTECODE, each process would compile the source anew.
compiled: $(READY)
	$(BIN)/python -m compileall -q src

clean:
	rm -rf .venv

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e '.[sandbox,broker]'
	touch $@
