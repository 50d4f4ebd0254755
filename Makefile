PYTHON ?= python3
BIN := .venv/bin
DEV := .venv/built .venv/tools
CUDA := .envs/cuda
ARRAYS := .envs/arrays/site-packages
RAY := .envs/ray/site-packages
REAL := .envs/real
NATIVE := setup.py $(wildcard csrc/*/*) $(shell find heapgraph -name '*.pyx' -o -name '*.px[di]')

.PHONY: demo test test-long test-ray test-real test-arrays test-cuda test-gpu lint bench sanitize matrix wheels clean

demo: .venv/built .venv/demo
	$(BIN)/heapgraph demo

test: $(DEV)
	$(BIN)/pytest -n 2 --dist loadgroup -m "not long"

# Three workers, since some of these mostly wait.
test-long: $(DEV)
	$(BIN)/pytest -n 3 --dist loadgroup -m long -k "not for_ray" $(ARGS)

# Ray listens on every interface, so it gets a network of its own with only the loopback. Unless it
# finds that file in its home, it also asks the metadata servers of three clouds where it is.
test-ray: $(DEV) $(RAY)/ready
	mkdir -p build/ray && echo '{}' >build/ray/ray_bootstrap_config.yaml
	HOME=$(CURDIR)/build/ray PYTHONPATH=$(CURDIR)/$(RAY) unshare --net --map-root-user \
		sh -c 'ip link set lo up && exec "$$@"' - $(BIN)/pytest tests/jobs -k for_ray $(ARGS)

test-real: $(DEV) $(REAL)/ready
	HEAPGRAPH_REAL=1 $(BIN)/pytest -n 2 tests/real $(ARGS)

test-arrays: $(DEV) $(ARRAYS)/ready
	HEAPGRAPH_ARRAYS=1 PYTHONPATH=$(CURDIR)/$(ARRAYS) $(BIN)/pytest -n 2 tests/arrays $(ARGS)

test-cuda: $(DEV) $(CUDA)/ready
	$(CUDA)/bin/python tools/cuda.py standin -n 2 $(ARGS)

test-gpu:
	$(PYTHON) tools/cuda.py hardware $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(DEV)
	$(BIN)/pip install --quiet --group bench
	$(BIN)/python -m benchmarks $(ARGS)

sanitize: $(DEV)
	$(BIN)/python tools/sanitize.py

matrix: $(DEV)
	$(BIN)/python tools/matrix.py $(ARGS)

wheels: $(DEV)
	$(BIN)/pip install --quiet --group wheels
	$(BIN)/python tools/wheels.py $(ARGS)

clean:
	rm -rf .venv .envs build dist *.egg-info
	find heapgraph -name '*.so' -delete

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --group build
	touch $@

.venv/built: .venv/base $(NATIVE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

.venv/demo: .venv/base
	$(BIN)/pip install --quiet --group demo
	touch $@

.venv/tools: .venv/base
	$(BIN)/pip install --quiet --group dev
	touch $@

$(CUDA)/ready: tests/cuda/requirements.txt | .venv/tools
	$(BIN)/python -m venv $(CUDA)
	$(BIN)/pip --python $(CUDA) install --quiet --no-compile -r tests/cuda/requirements.txt
	touch $@

# These libraries lie in a folder that only their own tests have on the path.
$(ARRAYS)/ready: tests/arrays/requirements.txt | .venv/tools
	$(BIN)/pip install --quiet --no-compile --upgrade --target $(ARRAYS) -r $<
	touch $@

# Only the cases whose releases have changed are installed again.
$(REAL)/ready: tests/real/releases.py $(wildcard tests/real/cases/*.py) | .venv/tools
	$(BIN)/python $< buggy
	touch $@

# Compiled, since Ray gives its own processes only seconds to start.
$(RAY)/ready: | .venv/tools
	$(BIN)/pip install --quiet --upgrade --target $(RAY) ray
	touch $@
