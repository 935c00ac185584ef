PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# Many tests wait for a lease to run out, so more workers than cores still pays.
# A file stays on one worker, because some files start a sandbox of their own.
WORKERS ?= 6
SUITE = $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

# Without cached bytecode, each worker would compile every test anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run quick test test-full test-versions test-nodes docs lint soak bench compiled clean

run: compiled
	PATH="$(CURDIR)/$(BIN):$$PATH" python examples/demo.py

# What needs no cluster and no long search.
quick: compiled
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pytest -q -n 2 --dist worksteal tests/unit tests/simulation \
		-m "not slow and not full"

test: lint compiled
	$(SUITE) -m "not full"

# Also what is slow by nature. With ONLY=1, just the tests that `make test` leaves out.
test-full: lint compiled
	$(SUITE) $(if $(ONLY),-m full)
	$(MAKE) test-versions docs

# The lowest dependencies that pyproject.toml allows, and then the newest Python.
test-versions: $(READY)
	PYTHONPATH=tests $(BIN)/python -m versions

# Any warning fails it, such as one for a broken link.
docs: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-docs.txt
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

# Real pods on real kubelets. It needs more time, and more of the machine, than `make test` may.
test-nodes: compiled
	$(BIN)/pytest tests/nodes

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: compiled
	PYTHONPATH=tests $(BIN)/python -m simulation --histories 100000
	PYTHONPATH=tests $(BIN)/python -m simulation --sharded --histories 5000
	PYTHONPATH=tests $(BIN)/python -m simulation --peers --histories 5000
	PYTHONPATH=tests $(BIN)/python -m simulation --peers --sharded --histories 500
	PYTHONPATH=tests $(BIN)/python -m model
	PYTHONPATH=tests $(BIN)/python -m simulation.catalog --histories 5000
	PYTHONPATH=tests $(BIN)/python -m soak

bench: compiled
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-bench.txt
	$(BIN)/python -m benchmarks

# As an install would, so that no process has to compile the source.
compiled: $(READY)
	$(BIN)/python -m compileall -q src

clean:
	rm -rf .venv site

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e '.[sandbox,broker]'
	touch $@
