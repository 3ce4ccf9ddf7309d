# Each target sets up the virtual environment that it needs. Neither starts real Ray.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,libraries

.PHONY: demo test

demo: $(VENV)/.demo
	$(VENV)/bin/fakecluster demo

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 8 $(PYTEST_ARGS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]' $(PIP_ARGS)
	touch $@
