PYTHON ?= python3
BIN := .venv/bin
# Tests keep their files in memory where there is room, which halves the brokers' work.
SCRATCH ?= $(shell findmnt -bno AVAIL,OPTIONS /dev/shm 2>/dev/null | awk '$$1 > 8e9 && !/noexec/ { print "/dev/shm"; exit }')

.PHONY: install demo test lint references bench chaos kafka moto constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev,faust,ldap,mysql,pandas,polars,postgres,s3,webdav]'
	touch $@

demo: install
	$(BIN)/rowtide demo

test: install moto
	$(if $(SCRATCH),TMPDIR=$(SCRATCH)) $(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder \
		--override-ini tmp_path_retention_policy=failed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the manual's tables that come from the code.
references: install
	$(BIN)/python -m tests.references

# First beside other systems, and then Rowtide's parts alone. Each command's --help says how to run less.
bench: install
	$(BIN)/python -m benchmarks.race
	$(BIN)/python -m benchmarks

# For example: make chaos LOG=kafka SEED=7 FAULTS=150 KINDS='kill-broker cut'
chaos: install
	$(if $(SCRATCH),TMPDIR=$(SCRATCH)) $(BIN)/python -m tests.chaos $(if $(LOG),--log $(LOG)) \
		$(if $(SEED),--seed $(SEED)) $(if $(FAULTS),--faults $(FAULTS)) $(if $(KINDS),--kinds $(KINDS))

# An S3 server for the tests. It has its own environment, so that it has no say in Rowtide's versions.
moto: .venv/moto/installed

.venv/moto/installed: tests/archives/moto.txt | install
	$(PYTHON) -m venv .venv/moto
	.venv/moto/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps --requirement $<
	touch $@

kafka:
	$(PYTHON) deploy/kafka/broker.py

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev,faust,ldap,mysql,pandas,polars,postgres,s3,webdav]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
