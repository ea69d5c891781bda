PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py csrc/build.mk \
	$(shell find csrc src -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')

.PHONY: demo test lint bench clean

demo: .venv/built
	$(BIN)/censlik demo

test: .venv/built
	$(BIN)/python -m pytest

lint: .venv/built
	$(BIN)/python -m pip install -q ruff mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/built
	$(BIN)/python -m pip install -q -r .ci/hosts.txt -e '.[bench]'
	$(BIN)/python benchmarks/run_all.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[test]'
	touch $@

clean:
	rm -rf .venv build dist src/*.egg-info src/censlik/*.so
