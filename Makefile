# Every target sets up what it needs. ARGS goes to pytest, the demo or the benchmark:
#   make test ARGS="-k journal"        make bench ARGS="nightly --objects 200000"
PYTHON ?= python3
MICROMAMBA ?= micromamba
ARGS ?=

LOCAL_UV := .tools/uv/bin/uv
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo $(LOCAL_UV))
BIN := .venv/bin
export UV_PROJECT_ENVIRONMENT := .venv
export NO_MKDOCS_2_WARNING := 1
# With it, every command that a test starts would compile asyncret again.
unexport PYTHONDONTWRITEBYTECODE
# Tests often wait for a server or a timeout, so a third process keeps two cores busy.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal

.PHONY: docs soak disturbance kills test test-integration test-all test-frameworks demo lint bench sync servers localstack garage conformance

test: sync
	$(PYTEST) -m "not integration" $(ARGS)

# The tests that need real servers, Dask, a shell or a browser, and the long-running system tests.
test-integration: sync
	$(PYTEST) -m integration $(ARGS)

# Both of the above in one run, so that the tests are collected once and no core waits between them.
test-all: sync
	$(PYTEST) $(ARGS)

demo: sync
	$(BIN)/python examples/demo.py $(ARGS)

lint: sync
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

# Regenerates the reference pages from the code, and builds the manual in site/.
docs: sync
	$(BIN)/python -m docgen
	$(BIN)/mkdocs build --strict

bench: sync
	$(BIN)/python -m bench $(ARGS)

# The seeded simulation, then SIGKILLs on real servers. See docs/contributing/testing.md.
soak: sync
	$(BIN)/python -m tests.simulation.soak --count 100000 --jobs 2 $(ARGS)

# The property tests over disturbed listings, with many more seeds than `make test` runs.
disturbance: sync
	$(BIN)/python -m tests.simulation.disturbance.soak $(ARGS)

kills: sync
	$(BIN)/python -m tests.simulation.kills minio --count 200
	$(BIN)/python -m tests.simulation.kills moto --count 200
	$(BIN)/python -m tests.simulation.kills minio --count 200 --archive

sync: $(filter $(LOCAL_UV),$(UV))
	$(UV) sync --locked

$(LOCAL_UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

# MinIO and SeaweedFS for the tests, and the benchmark's peers.
servers: .tools/servers/bin/weed

.tools/servers/bin/weed:
	$(call conda_create,.tools/servers,minio-server seaweedfs minio-client s5cmd rclone)

# LocalStack has an environment of its own: its S3 service needs Python 3.13, and older libraries.
localstack: .tools/localstack/installed

.tools/localstack/installed:
	$(call conda_create,.tools/localstack,python=3.13 pip)
	.tools/localstack/bin/python -m pip install --quiet \
		'localstack-core[runtime]==4.14.0' 'cbor2<6' 'pyopenssl<26' 'localstack-twisted<26'
	touch $@

garage: .tools/garage/bin/garage

.tools/garage/bin/garage:
	$(call conda_create,.tools/garage,garage)

# `asyncret conformance` on five servers, compared with the results in docs/reference/stores.md.
conformance: sync servers localstack garage
	$(BIN)/python -m tests.conformance.servers $(ARGS)

# Trains with each framework, collects on MinIO and resumes. Builds .tools/frameworks/NAME on first use.
test-frameworks: sync servers
	UV="$(UV)" MICROMAMBA="$(MICROMAMBA)" $(BIN)/pytest tests/frameworks/test_*.py $(ARGS)

define conda_create
	@command -v $(MICROMAMBA) >/dev/null || { echo "This needs micromamba, or MICROMAMBA=mamba." >&2; exit 1; }
	$(MICROMAMBA) create --yes --quiet --prefix "$(CURDIR)/$(1)" --override-channels -c conda-forge $(2)
endef
