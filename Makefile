# Development tools are installed under .tools/, without root.
PYTHON ?= python3
TOOLS ?= .tools
VENV ?= $(TOOLS)/venv
BENCH ?=

RUFF = ruff==0.17.8
MYPY = mypy==2.5.0
PIP = $(VENV)/bin/python -m pip --quiet --disable-pip-version-check

unexport PYTHONDONTWRITEBYTECODE

SERVER_TESTS = $(addprefix test-,ldap ssh slurm myproxy gridengine fulldisk packages boinc)

.PHONY: test $(SERVER_TESTS) lint bench clean

test: $(VENV)/bin/pytest
	$(VENV)/bin/python -m pytest $(PYTEST_FLAGS)

# Each needs root or a real server, and fails without it. test-boinc needs BOINC_PROJECT=DIR.
$(SERVER_TESTS): test-%: $(VENV)/bin/pytest
	$(VENV)/bin/python -m pytest -m $* $(PYTEST_FLAGS)

lint: $(VENV)/bin/ruff $(VENV)/bin/mypy
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)/bin/python $(TOOLS)/classads $(TOOLS)/hyperqueue
	$(VENV)/bin/python -m compileall -q gridkit
	GRIDKIT_TOOLS=$(abspath $(TOOLS)) $(VENV)/bin/python tests/bench/run.py $(BENCH)

clean:
	rm -rf $(TOOLS) build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/bin/pytest: | $(VENV)/bin/python
	$(PIP) install 'pytest>=8'

$(VENV)/bin/ruff $(VENV)/bin/mypy: | $(VENV)/bin/python
	$(PIP) install $(RUFF) $(MYPY)

$(TOOLS)/classads:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge htcondor-classads

$(TOOLS)/hyperqueue: | $(VENV)/bin/python
	$(PIP) install --target $@ hyperqueue
