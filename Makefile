PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py csrc/build.mk \
	$(shell find csrc src -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')

.PHONY: demo test lint docs windows bench clean

demo: .venv/built
	$(BIN)/censlik demo

test: .venv/built
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/built
	$(BIN)/python -m pip install -q ruff mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/built
	$(BIN)/python .ci/needs.py docs | $(BIN)/python -m pip install -q -r /dev/stdin
	$(BIN)/mkdocs build --strict

windows: .venv/built
	PYTHON=$(abspath $(BIN)/python) .ci/check-windows

bench: .venv/built
	$(BIN)/python -m pip install -q -r .ci/hosts.txt -e '.[bench]'
	$(BIN)/python benchmarks/run_all.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[test]'
	touch $@

clean:
	rm -rf .venv build dist site src/*.egg-info src/censlik/*.so src/censlik/include src/censlik/lib
