# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-cluster lint smoke gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[detection,cluster,bench,dev]'
	# A peer for tests and benchmarks only. Its pin on an old `requests` would break MLflow.
	$(BIN)/python -m pip install --quiet --no-deps torchattacks==3.5.1
	touch $@

demo: install
	$(BIN)/python -m harness.sweep search_spaces/demo.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not cluster and not smoke'

# Several Ray nodes, S3 and MLflow on PostgreSQL, in a network namespace with no route out. Without one, they skip.
# Its empty resolv.conf keeps name look-ups on loopback too.
ISOLATE := unshare --net --mount sh -c 'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && exec "$$@"' sh
test-cluster: install
	$(if $(shell $(ISOLATE) echo yes 2>/dev/null),$(ISOLATE)) $(BIN)/pytest -q -rs -m cluster tests/cluster

# Every cell of all three papers, with tiny networks on generated scenes.
smoke: install
	$(BIN)/pytest -q -m smoke

# All CUDA tests, then every benchmark.
gpu: install
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest -q -m cuda
	$(BIN)/python -m ops.bench
