# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)

.PHONY: demo test lint bench wheel clean

demo: .venv/.built
	$(BIN)/python examples/stairs.py

test: .venv/.built .venv/.group-test .venv/oldest-sklearn
	$(BIN)/python -m pytest
	PYTHONPATH=.venv/oldest-sklearn $(BIN)/python -m pytest tests/estimators

lint: .venv/.built .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(shell find csrc -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/mypy

bench: .venv/.built .venv/.group-bench
	mkdir -p build
	$(BIN)/python -m pytest bench --benchmark-json=build/bench.json --benchmark-columns=min,median,iqr,rounds
	$(BIN)/python bench/report.py build/bench.json

wheel: .venv/.pip
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist .

clean:
	rm -rf .venv build dist

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	touch $@

# Put ahead of the newest scikit-learn, for a second run of the estimators' tests.
.venv/oldest-sklearn: pyproject.toml .venv/.pip
	rm -rf $@
	$(PIP) --no-deps --target $@ --group oldest-sklearn

.PRECIOUS: .venv/.group-%
.venv/.group-%: pyproject.toml .venv/.pip
	$(PIP) --group $*
	touch $@

# An editable install with a lasting build folder: Python edits apply at once, and kernel edits rebuild.
.venv/.built: $(NATIVE_SOURCES) .venv/.group-build
	@echo "Compiling the kernels, which takes a minute or two."
	$(PIP) --no-build-isolation --editable . -C build-dir=build/dev -C cmake.define.FUSEDMLP_TEST_BUILDS=ON
	touch $@
