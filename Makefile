PYTHON ?= python3
# With dev,postgres,s3,ray the tests of those parts run too.
EXTRAS ?= dev
BIN := .venv/bin

.PHONY: install demo test oldest lint format

install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("bnode needs Python 3.11 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[$(EXTRAS)]'
	@touch $@

demo: install
	@$(BIN)/bnode run digits --output digits-posterior.safetensors
	@echo
	@echo "For MNIST (downloaded once; uses the GPU if there is one):"
	@echo "  $(BIN)/bnode run mnist-sgld"

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests' own tools are recent. They may ask for newer versions, which the pins override.
oldest:
	uv venv --quiet --clear --seed --python $(PYTHON) .venv-oldest
	uv pip compile --quiet --python .venv-oldest --resolution lowest-direct --only-binary :all: \
		--no-deps pyproject.toml --output-file .venv-oldest/pins.txt
	uv pip install --python .venv-oldest --override .venv-oldest/pins.txt --editable '.[$(EXTRAS)]'
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
