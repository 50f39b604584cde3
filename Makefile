VENV ?= .venv
BIN := $(VENV)/bin
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 14) or print(sys.executable))

# 3.14 comes first, since Ray has no build for 3.15. Shims such as pyenv's are asked from outside
# the checkout, where .python-version can't hide the version that is installed.
PYTHON ?= $(shell cd /; for version in 3.14 3.15 3; do \
    python$$version -c '$(NEW_ENOUGH)' 2> /dev/null && break; \
    PYENV_VERSION=$$version python$$version -c '$(NEW_ENOUGH)' 2> /dev/null && break; done)

.PHONY: install develop demo test lint venv

install: $(VENV)/installed
develop: $(VENV)/installed-dev

venv:
ifeq ($(wildcard $(VENV)/pyvenv.cfg),)
	@"$(PYTHON)" -c '$(NEW_ENOUGH)' > /dev/null 2>&1 || { \
	    echo "ocufed needs Python 3.14 or later. Install it, or name it: make PYTHON=/path/to/python"; \
	    exit 1; }
	"$(PYTHON)" -m venv $(VENV)
else
	@$(BIN)/python -c '$(NEW_ENOUGH)' > /dev/null 2>&1 && test -x $(BIN)/pip || { \
	    echo "$(VENV) needs Python 3.14 or later, and pip. Delete it, and run make again."; exit 1; }
endif

$(VENV)/installed: pyproject.toml | venv
	$(BIN)/pip install --prefer-binary --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | venv
	$(BIN)/pip install --prefer-binary --editable '.[dev]'
	touch $@ $(VENV)/installed

demo: install
	$(BIN)/simulate --out demo

test: develop
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
