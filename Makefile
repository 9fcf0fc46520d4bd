# Every target sets up what it needs, in .venv or under build/.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)
# A file's tests stay in one process, since they share fitted models. A test that hangs fails, and shows where.
TEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile \
	-o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true
BENCH := $(BIN)/python -m pytest --quiet --benchmark-quiet
TABLES_OPTION = --tables=$(or $(TABLES),$(error Pass TABLES=folder))
DATA_OPTIONS = $(if $(TABLES),--tables=$(TABLES)) $(if $(FASHION),--fashion=$(FASHION))
BASE ?= HEAD
BASE_COMMIT = $(shell git rev-parse $(BASE))
BASE_VENV = build/base-$(BASE_COMMIT)

.PHONY: demo test lint docs sanitize qemu-check cross-check wheel-check oldest-check bench bench-print bench-tables bench-tabular bench-cluster bench-explain bench-quick gpu-check wheel clean

demo: .venv/.built
	$(BIN)/python examples/stairs.py

# The tests that reach scikit-learn's own code run again under its oldest version.
MEETS_SKLEARN = ecosystem frames_and_warnings inputs parity tabular targets training
test: .venv/.built .venv/.group-test .venv/oldest-sklearn
	$(TEST)
	PYTHONPATH=.venv/oldest-sklearn $(TEST) $(MEETS_SKLEARN:%=tests/estimators/test_%.py)

lint: .venv/.built .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(shell find csrc -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache

docs: .venv/.built .venv/.group-docs
	$(BIN)/zensical build --clean

# Each builds the kernels in its own way and tests that build. docs/platforms.md says what they need.
sanitize qemu-check cross-check wheel-check oldest-check: build/checks/.ready
	PATH="$(CURDIR)/build/checks/bin:$$PATH" scripts/$@

# Each writes pytest-benchmark's JSON to build/, and from it the tables and plots in docs/.
bench: .venv/.built .venv/.group-bench
	$(BENCH) bench -k 'not (test_table or test_tabular or test_cluster or test_explain or test_gpu)' $(DATA_OPTIONS) --benchmark-json=build/bench.json
	$(BIN)/python bench/report.py build/bench.json

bench-tables: .venv/.built .venv/.group-bench
	$(BENCH) bench/test_estimators.py -k test_table $(TABLES_OPTION) --benchmark-json=build/tables.json
	$(BIN)/python bench/report.py build/tables.json

bench-tabular: .venv/.built .venv/.group-bench
	$(BENCH) bench/test_tabular.py $(TABLES_OPTION) $(if $(SPLIT),--split=$(SPLIT)) --benchmark-json=build/tabular.json
	$(BIN)/python bench/report.py build/tabular.json

bench-cluster: .venv/.built .venv/.group-bench
	$(BENCH) bench/test_cluster.py $(DATA_OPTIONS) --benchmark-json=build/cluster.json
	$(BIN)/python bench/report.py build/cluster.json

bench-explain: .venv/.built .venv/.group-bench
	$(BENCH) bench/test_explain.py $(TABLES_OPTION) --benchmark-json=build/explain.json
	$(BIN)/python bench/report.py build/explain.json

# Prints the tables of the benchmarks that the pytest expression K selects, and leaves docs/ as it is.
bench-print: .venv/.built .venv/.group-bench
	$(BENCH) bench -k '$(K)' $(DATA_OPTIONS) --benchmark-json=build/print.json
	$(BIN)/python bench/report.py --print build/print.json

# Prints this working tree's times beside those of the commit BASE.
bench-quick: .venv/.built .venv/.group-bench-quick
	test -f $(BASE_VENV)/.built || { $(PYTHON) -m venv $(BASE_VENV) \
		&& $(BASE_VENV)/bin/pip install --quiet git+file://$(CURDIR)@$(BASE_COMMIT) && touch $(BASE_VENV)/.built; }
	$(BENCH) bench/test_quick.py --base=$(BASE_VENV)/bin/python $(DATA_OPTIONS) --benchmark-json=build/quick.json
	$(BIN)/python bench/report.py --print build/quick.json

# Unlike the others, this uses the packages that PYTHON already has.
gpu-check:
	PYTHON=$(PYTHON) scripts/gpu-check $(PARTS)

wheel: .venv/.pip
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist .

clean:
	rm -rf .venv build dist

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	touch $@

# Apart from .venv, whose editable install would hide any other build.
build/checks/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pip>=25.1'
	$(@D)/bin/pip install --quiet --no-compile --group build --group engine-test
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
