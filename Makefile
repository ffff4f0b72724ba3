PYTHON ?= python3
PREFIX ?= /usr/local
# The path for the #! lines. By default it is PYTHON's own, and in the RPMs /usr/bin/python3.
INTERPRETER ?=
DIST ?= dist

# Development tools are installed under .tools/, without root.
TOOLS ?= .tools
VENV ?= $(TOOLS)/venv
BENCH ?=
# The tests mostly wait for the commands that they start.
TEST_JOBS ?= 4

RUFF = ruff==0.17.8
MYPY = mypy==2.5.0
PIP = $(VENV)/bin/python -m pip --quiet --disable-pip-version-check
PYTEST = $(VENV)/bin/python -m pytest
VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' gridkit/__init__.py)

unexport PYTHONDONTWRITEBYTECODE PYTHONUNBUFFERED

SERVER_TESTS = $(addprefix test-,ldap ssh slurm myproxy gridengine htcondor far arc storage \
    fulldisk powercut packages boinc)
# One pytest for each folder, the longest first. Each leaves out those within it.
# Among the slow tests, two files each take as long as a folder.
TEST_FOLDERS = $(if $(PYTEST_MARKS),$(patsubst %,tests/backends/test_%.py,conformance idioms)) \
    tests $(addprefix tests/,flow backends node cli client flow/dispatch backends/batch \
    backends/boinc flow/collect shell)
TEST_PARTS = $(addprefix part-,$(TEST_FOLDERS))

.PHONY: test test-slow $(TEST_PARTS) $(SERVER_TESTS) lint bench install rpm clean

test-slow: export PYTEST_MARKS = -m "slow$(SERVER_TESTS:test-%= and not %)"
test test-slow: $(VENV)/bin/pytest
ifdef PYTEST_FLAGS
	$(PYTEST) $(PYTEST_MARKS) $(PYTEST_FLAGS)
else
	@$(MAKE) --no-print-directory --keep-going --output-sync --jobs $(TEST_JOBS) $(TEST_PARTS)
	@echo "Every part has passed."
endif

$(TEST_PARTS): part-%:
	$(PYTEST) --quiet $(PYTEST_MARKS) $* $(addprefix --ignore=,$(filter $*/%,$(TEST_FOLDERS)))

# Each needs root or a real server, and fails without it. test-boinc needs BOINC_PROJECT=DIR.
$(SERVER_TESTS): test-%: $(VENV)/bin/pytest
	$(PYTEST) -m $* --no-skips $(PYTEST_FLAGS)

test-htcondor test-far: $(TOOLS)/trixie

lint: $(VENV)/bin/ruff $(VENV)/bin/mypy
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# It needs root, the packages of .ci/run, and Debian's parallel and rsync.
bench: $(VENV)/bin/python $(addprefix $(TOOLS)/,classads hyperqueue rush gitolite trixie)
	$(VENV)/bin/python -m compileall -q gridkit
	GRIDKIT_TOOLS=$(abspath $(TOOLS)) $(VENV)/bin/python tests/bench/run.py $(BENCH)

install:
	$(PYTHON) -B conf/packaging/install.py --destdir="$(DESTDIR)" --prefix="$(PREFIX)" \
	    --interpreter="$(INTERPRETER)"

# For EL8: make rpm INTERPRETER=/usr/bin/python3.9
rpm:
	top=$$(mktemp -d) && trap 'rm -rf "$$top"' EXIT && mkdir -p "$(DIST)" && \
	tar -czf "$$top/gridkit-$(VERSION).tar.gz" --transform 's,^,gridkit-$(VERSION)/,' \
	    --exclude __pycache__ bin gridkit conf man Makefile README.md CHANGELOG.md && \
	MAKEFLAGS= rpmbuild --quiet -bb conf/packaging/gridkit.spec \
	    --define "_topdir $$top" --define "_sourcedir $$top" --define "_tmppath $$top" \
	    --define "gridkit_version $(VERSION)" \
	    --define "interpreter $(or $(INTERPRETER),/usr/bin/python3)" && \
	mv "$$top"/RPMS/noarch/*.rpm "$(DIST)"

clean:
	rm -rf $(TOOLS) dist .mypy_cache .pytest_cache .ruff_cache

# Debian's Python has no ensurepip without python3-venv, so there its own pip supplies one.
$(VENV)/bin/python:
	$(PYTHON) -m venv --without-pip $(VENV)
	$@ -m ensurepip > /dev/null 2>&1 || \
	    $(PYTHON) -m pip --quiet install --target $(VENV)/lib/python3*/site-packages pip || \
	    { rm -rf $(VENV); exit 1; }

$(VENV)/bin/pytest: | $(VENV)/bin/python
	$(PIP) install 'pytest>=8'

$(VENV)/bin/ruff $(VENV)/bin/mypy: | $(VENV)/bin/python
	$(PIP) install $(RUFF) $(MYPY)

$(TOOLS)/classads:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge htcondor-classads

$(TOOLS)/rush:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge rush

$(TOOLS)/hyperqueue: | $(VENV)/bin/python
	$(PIP) install --target $@ hyperqueue

$(TOOLS)/gitolite:
	mkdir -p $(TOOLS)
	cd $(TOOLS) && apt-get download gitolite3 && dpkg -x gitolite3_*.deb gitolite && rm gitolite3_*.deb
	sed -i 's,/usr/share/gitolite3,$(abspath $@)&,' \
	    $@/usr/bin/gitolite $@/usr/share/gitolite3/gitolite-shell

$(TOOLS)/trixie:
	tests/servers/build-trixie $@
