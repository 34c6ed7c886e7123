PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# uv installs the dependencies several times as fast as pip.
INSTALL := $(BIN)/python -m uv pip install --quiet --compile-bytecode

.PHONY: run test typecheck pytest studies bench reference setup

run: .venv/installed
	$(BIN)/python run_backtest.py --predictor birnn-msoa $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) -j2 typecheck pytest

typecheck: .venv/installed-dev
	$(BIN)/mypy

# Subprocesses reuse the bytecode even under PYTHONDONTWRITEBYTECODE. In alphabetical order the short files run
# last, whereas xdist's order by test count leaves the slowest tests for the end.
pytest: .venv/installed-dev
	$(BIN)/python -m compileall -q morrow strategies predictors portfolio tuners datafeeds
	$(BIN)/pytest -q -n auto --dist loadfile --no-loadscope-reorder

studies: .venv/installed-dev
	$(BIN)/pytest -q -m slow

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/installed-dev
	$(BIN)/python docs/generate_reference.py

setup: .venv/installed

# Uses the first interpreter of the required version. Set PYTHON to try another one first.
.venv/created: .python-version
	@for python in "$(PYTHON)" python$(PYTHON_VERSION) python3 python "$$(uv python find $(PYTHON_VERSION) 2>/dev/null)"; do \
		case "$$("$$python" --version 2>/dev/null)" in \
			"Python $(PYTHON_VERSION)."*) exec "$$python" -m venv --clear .venv;; \
		esac; \
	done; \
	echo "Morrow needs Python $(PYTHON_VERSION): install it from python.org or with 'uv python install $(PYTHON_VERSION)', then run make again." >&2; \
	exit 1
	$(BIN)/python -m pip install --quiet uv
	@touch $@

.venv/installed: .venv/created pyproject.toml
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: .venv/created pyproject.toml
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/installed
