# Each target sets up what it needs under .venv.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_ARGS ?= -n 3 --dist worksteal
WITH_REDIS = PATH="$$PATH:$$(cd "$(VENV)" && pwd)/redis/bin"
WITH_S3 = PATH="$$PATH:$$(cd "$(VENV)" && pwd)/redis/bin:$$PWD/build/seaweedfs/bin"
GET_S3 = .ci/get-from-conda weed seaweedfs=4.18 build/seaweedfs
LOWEST := build/lowest
UV = UV_SYSTEM_CERTS=true $(LOWEST)/bin/uv --quiet
LOWEST_PINS = $(UV) pip compile --python $(LOWEST) --resolution lowest-direct pyproject.toml
LOWEST_INSTALL = $(UV) pip install --python $(LOWEST)

# Passed through the environment and never expanded, so that quotes and dollar signs stay text.
override FOLDER := $(value FOLDER)
override QUESTION := $(value QUESTION)
export FOLDER QUESTION

.PHONY: demo console test test-api test-console screenshot test-frameworks test-s3 test-live record test-lowest simulate chaos bench docs lint lint-scripts check check-deploy pins

## Answer a question on a local cluster: make demo [FOLDER=notes] [QUESTION="..."]
demo: $(VENV)/.installed
	@$(BIN)/python examples/demo.py $${FOLDER:+--folder "$$FOLDER"} $${QUESTION:+-- "$$QUESTION"}

## Start a cluster with some runs to explore, and print the address of its web console.
console: $(VENV)/.installed
	@$(WITH_REDIS) $(BIN)/python examples/shop.py

## Run the tests, on a real Redis.
test: $(VENV)/.installed-dev
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) $(BIN)/python -m pytest $(PYTEST_ARGS)

## Drive the web console in Chromium, against a real cluster. It needs chromium and npm on PATH.
test-console: $(VENV)/.installed-dev build/console/.installed
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) $(BIN)/python -m pytest tests/console -n 2 --dist loadfile $(ARGS)

## Take the README's picture of the console anew.
screenshot: $(VENV)/.installed-dev
	$(WITH_REDIS) PYTHONPATH=tests $(BIN)/python tests/console/screenshot.py docs/how-to/console.png

## Check the HTTP API against its OpenAPI document with outside tools, which get a venv of their own.
test-api: $(VENV)/.installed-dev build/api/.installed
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) $(BIN)/python -m pytest tests/api --timeout=600 $(ARGS)

## Run the agents, graphs and tools of LangGraph, LangChain and Pydantic AI, on a real Redis.
test-frameworks: $(VENV)/.installed-dev build/use-stream/.installed
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) $(BIN)/python -m pytest tests/frameworks -n 3 --dist loadfile $(ARGS)

## Keep blobs in a real S3-compatible server, on loopback. The first run downloads it into build/seaweedfs.
test-s3: $(VENV)/.installed-dev
	@.ci/get-redis "$(VENV)/redis"
	@$(GET_S3)
	$(WITH_S3) $(BIN)/python -m pytest tests/integration/blobs/test_s3.py $(ARGS)

## Run agents and examples/ingestion.py on real models and MCP servers. The first run downloads them into build/live.
test-live: $(VENV)/.installed-dev
	@.ci/get-redis "$(VENV)/redis"
	@PYTHON=$(PYTHON) tests/live/set-up build/live
	$(WITH_REDIS) $(BIN)/python -m pytest tests/live --timeout=900 $(ARGS)

## Record anew the real model's responses that the tests replay: make record [ARGS="-k typed"]
record: $(VENV)/.installed-dev
	@PYTHON=$(PYTHON) tests/live/set-up build/live
	PYTHONPATH=tests $(BIN)/python -m live.servers $(ARGS)

## Run the tests on the lowest versions that pyproject.toml allows: with the extras, and then without.
test-lowest:
	@.ci/get-redis "$(VENV)/redis"
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check uv
	$(LOWEST_PINS) --extra openai --extra mcp --extra pydantic-ai --extra langgraph --extra jinja2 --extra otel --extra s3 > $(LOWEST)/extras.txt
	@# Only test-frameworks needs FastMCP, and it refuses the lowest versions.
	echo fastmcp-slim > $(LOWEST)/excluded.txt
	$(LOWEST_INSTALL) --constraint $(LOWEST)/extras.txt --excludes $(LOWEST)/excluded.txt --editable ".[dev]"
	$(WITH_REDIS) $(LOWEST)/bin/python -m pytest $(PYTEST_ARGS)
	@# The extras need newer versions of some libraries, such as pydantic, than the package alone does.
	$(LOWEST_PINS) > $(LOWEST)/alone.txt
	$(LOWEST_INSTALL) --requirement $(LOWEST)/alone.txt
	$(WITH_REDIS) $(LOWEST)/bin/python -m pytest $(PYTEST_ARGS) tests/unit tests/conformance

## Play 10,000 seeded schedules of faults, and count the cost of large jobs: make simulate [ARGS="--redis -n 500"]
simulate: $(VENV)/.installed-dev
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)
	ALL_SCENARIOS=1 $(BIN)/python -m pytest tests/property/test_growth.py

## Check 1,000 runs while their processes are killed and frozen: make chaos [ARGS="--no-fencing"]
chaos: $(VENV)/.installed
	@.ci/get-redis "$(VENV)/redis"
	$(WITH_REDIS) PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

## Measure Orchestrator beside its peers, on a quiet machine: make bench [PARTS="celery streams"]
bench: $(VENV)/.installed-bench
	@.ci/get-redis "$(VENV)/redis"
	@$(if $(filter blobs,$(or $(PARTS),blobs)),$(GET_S3))
	$(WITH_S3) $(BIN)/python -m benchmarks $(PARTS)

## Build the manual in build/site. A broken link, anchor or API reference fails it, and so does an unlisted page.
docs: $(VENV)/.installed-docs
	$(BIN)/python tests/docs/check_nav.py mkdocs.yml
	$(BIN)/zensical build --strict --clean
	@# The API reference must not show the engine's own members.
	! grep -rEo 'id="orchestrator\.[A-Za-z.]+(Store\.commit|\.plan)"' build/site/reference/api

## Check format, lint, types and the layers.
lint: $(VENV)/.installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

## Lint the pages' JavaScript, and check the console's format and types. The first run downloads the tools into build/.
lint-scripts: build/console/.installed
	@.ci/get-from-conda biome biome=2.4.10 build/biome
	PATH="$$PATH:$$PWD/build/biome/bin" biome lint --error-on-warnings examples tests/frameworks/langgraph/use_stream
	PATH="$$PATH:$$PWD/build/biome/bin" biome check --error-on-warnings orchestrator/server/console
	build/console/node_modules/.bin/tsc --project tests/console

check: lint docs test

## Validate deploy/. Needs hadolint, docker-compose, kubectl, systemd-analyze and promtool on PATH.
check-deploy:
	$(PYTHON) -m venv build/checkers
	build/checkers/bin/pip install --quiet --disable-pip-version-check kubernetes-validate cloudcoil.models.keda "pydantic>=2.12"
	PATH="$$PWD/build/checkers/bin:$$PATH" deploy/check

## Move constraints.txt to the newest releases that pyproject.toml allows, and the tools of test-api to theirs.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --editable ".[dev,docs]"
	build/pins/bin/pip freeze --exclude-editable > constraints.txt
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet openapi-python-client openapi-spec-validator schemathesis
	build/pins/bin/pip freeze > tests/api/requirements.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev]"
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[docs]"
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-bench: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[bench]"
	@touch $@ $(VENV)/.installed

build/api/.installed: tests/api/requirements.txt
	$(PYTHON) -m venv --clear build/api
	build/api/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

build/console/.installed: tests/console/package.json
build/use-stream/.installed: tests/frameworks/langgraph/use_stream/package.json
build/console/.installed build/use-stream/.installed:
	mkdir -p $(@D)
	cp $^ $(@D)
	npm install --prefix $(@D) --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@
