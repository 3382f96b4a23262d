PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
COMPILE := $(BIN)/python -m compileall -qq
PYTEST := $(BIN)/pytest -n 2 --dist worksteal --durations=30
SOURCES := $(sort $(shell find specs core proofs harness -type f -not -name '*.pyc'))

.PHONY: demo test pytest lint gate docs reference bench nightly firefox mutation install frameworks geckodriver clean

demo: install
	$(BIN)/python -m examples.demo

# The linters use one core, so they run beside the tests.
test: install
	$(MAKE) --no-print-directory -j 3 lint gate pytest

pytest: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: install
	$(BIN)/schedproof verify

docs: install
	$(BIN)/mkdocs build

# The pages of commands, public names and codes. A test fails while they are out of date.
reference: install
	$(BIN)/python -m manual

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

nightly: install frameworks geckodriver
	@command -v spin >/dev/null || echo 'The SPIN tests will skip. To run them: apt-get install spin gcc'
	@command -v firefox-esr >/dev/null || echo 'The Firefox tests will skip. To run them: apt-get install firefox-esr'
	PATH="$$PATH:$(CURDIR)/.geckodriver/bin" HYPOTHESIS_PROFILE=schedproof-nightly $(PYTEST) -rs -m 'nightly or not nightly'
	$(MAKE) mutation

# The page's tests in Firefox alone. Unlike `nightly`, this fails if it cannot run them.
firefox: install geckodriver
	export PATH="$$PATH:$(CURDIR)/.geckodriver/bin" && command -v firefox-esr && command -v geckodriver && \
	    $(BIN)/pytest -m nightly -k firefox tests/harness/pictures

mutation: install
	echo $(or $(ONLY),$(basename $(notdir $(wildcard tests/mutation/*.toml)))) | xargs -n 1 -P 2 $(BIN)/python -m tests.mutation

# A strict editable install links each file, so it is repeated whenever the list of files changes.
# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile our source again.
install: $(VENV)/dependencies
	@echo $(SOURCES) | cmp -s - $(VENV)/sources && test -d build || { \
	    $(PIP) install --no-deps -e . --config-settings editable_mode=strict && \
	    echo $(SOURCES) > $(VENV)/sources; }
	@$(COMPILE) build/__editable__.* tests/support || true

# torch comes first and by its exact version: a range would pull in gigabytes of CUDA.
# pip compiles on one core, and a third of it is tests and models that we seldom or never import.
# Like pip, we pass over files that this Python cannot compile.
$(VENV)/dependencies: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --no-compile -c constraints.txt torch==2.13.0
	$(PIP) install --no-compile -c constraints.txt -e '.[torch,inline,cluster,dev]' --config-settings editable_mode=strict
	$(COMPILE) -j 0 -x 'site-packages/(.*/tests/|transformers/models/(?!auto/|llama/)|selenium/.*/devtools/)' \
	    $(VENV)/lib || true
	@echo $(SOURCES) > $(VENV)/sources
	touch $@

frameworks: .frameworks/requirements/installed .frameworks/requirements-older/installed

# Only the tests that record these frameworks see the folders. DeepSpeed's setup notes the version
# of torch that it finds, so it is not built in isolation. It compiles nothing.
.frameworks/%/installed: tests/data/frameworks/%.txt | $(VENV)/dependencies
	rm -rf $(@D)
	DS_ACCELERATOR=cpu DS_BUILD_OPS=0 $(PIP) install --no-deps --no-build-isolation --no-compile \
	    --target $(@D)/site-packages -r $<
	touch $@

# Debian has Firefox, but not its driver.
geckodriver:
	@command -v geckodriver >/dev/null || test -x .geckodriver/bin/geckodriver || \
	    micromamba create --quiet --yes --prefix ./.geckodriver --override-channels -c conda-forge geckodriver || \
	    echo 'The Firefox tests will skip: they need geckodriver, or micromamba to install it from conda-forge'

clean:
	rm -rf $(VENV) .frameworks .geckodriver build demo-output site *.egg-info
