PYTHON ?= python3
BIN := .venv/bin
# Many containers set this. The tests start hundreds of processes, and each would compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench bench-quick gpu-check

demo: .venv/ready
	$(BIN)/et-tui demo

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks.run

bench-quick: .venv/ready
	$(BIN)/python -m benchmarks.loading --quick

# A venv that is there is used as it is, so that this needs no network.
gpu-check: $(if $(wildcard $(BIN)/python),,.venv/ready)
	$(BIN)/python -m checks.gpu

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable '.[replay,cluster]'
	touch $@
