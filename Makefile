# PYTHON may be any version. It only runs uv, which finds or downloads the one in .python-version.
PYTHON ?= python3
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
VENV_PYTHON := $(BIN)/python$(PYTHON_VERSION)
# pip installs the packages, because uv does not read the machine's pip configuration.
PIP_INSTALL = .uv/bin/python -m pip --python $(VENV_PYTHON) install $(PIP_FLAGS)
# Ray tests often wait, so 2 cores need a third process to stay busy.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
LINT_TREE := build/lint
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)

.PHONY: demo test test-unit lint docs reference pytest install programs test-programs
MAKEFLAGS += --jobs=2
unexport PYTHONDONTWRITEBYTECODE

demo: install
	$(BIN)/triveni train demo

# Compiling every installed file takes a minute, and the tests import few of them.
test test-unit: PIP_FLAGS := --no-compile
test: lint pytest

pytest: .venv/dev-installed test-programs
	$(PYTEST)

test-unit: .venv/dev-installed programs
	$(PYTEST) --unit -rfE --durations 5

# mypy and import-linter cannot follow package-dir, so they read a copy in the wheel's layout.
lint: .venv/dev-installed docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LINT_TREE) && mkdir -p $(LINT_TREE)
	cp -Rp benchmarks cluster pyproject.toml tests triveni $(LINT_TREE)
	cp -Rp jobs model pipeline $(LINT_TREE)/triveni
	cd $(LINT_TREE) && "$(CURDIR)/$(BIN)/mypy" --cache-dir "$(CURDIR)/.mypy_cache"
	cd $(LINT_TREE) && "$(CURDIR)/$(BIN)/lint-imports" --no-cache

docs: .venv/dev-installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

reference: .venv/dev-installed
	$(BIN)/python -m docs.generate_reference

install: programs .venv/installed

# Outside the checkout, because pyenv would read .python-version and may not have that version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install uv

# This replaces a .venv of another Python version.
$(VENV_PYTHON): | .uv/bin/uv
	UV_SYSTEM_CERTS=1 .uv/bin/uv venv --clear --no-project --python $(PYTHON_VERSION) .venv

.venv/installed: pyproject.toml | $(VENV_PYTHON) .uv/bin/uv
	$(PIP_INSTALL) pip --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@

# Debian's ffmpeg encodes AMR only with libavcodec-extra.
programs:
	@if command -v espeak-ng >/dev/null && command -v ffmpeg >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		$(SUDO) apt-get update && $(SUDO) apt-get install -y espeak-ng ffmpeg libavcodec-extra g++; \
	elif command -v dnf >/dev/null; then $(SUDO) dnf install -y espeak-ng ffmpeg-free gcc-c++; \
	elif command -v brew >/dev/null; then brew install espeak-ng ffmpeg; \
	else echo "Install espeak-ng and ffmpeg, and run make again." >&2; exit 1; fi

# The tests that need these are skipped without them.
test-programs: programs
	@if command -v chromium >/dev/null && command -v strace >/dev/null && \
		[ -n "$$(fc-list :lang=or)" ]; then :; \
	elif grep -qs '^ID=debian' /etc/os-release; then \
		$(SUDO) apt-get update && \
		$(SUDO) apt-get install -y --no-install-recommends chromium fonts-noto-core strace; fi
