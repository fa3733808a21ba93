PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro setup test lint

repro: setup .git
	$(if $(PRESET),.venv/bin/ppo-anneal preset $(PRESET))
	.venv/bin/dvc repro
	@echo
	@echo "Report: $(CURDIR)/data/report/index.html"
	@echo "MLflow: .venv/bin/ppo-anneal ui"

setup: .venv/installed

test: setup
	.venv/bin/pytest -q -n 2 --dist worksteal

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# A downloaded archive has no repository. DVC needs one, and its experiments need a commit.
.git:
	git init --quiet
	git config user.name >/dev/null || git config user.name ppo-anneal
	git config user.email >/dev/null || git config user.email ppo-anneal@localhost
	git add --all
	git commit --quiet --message "Start from a downloaded archive"
