PYTHON ?= python3
INSTALL = .venv/bin/pip install --quiet --constraint constraints.txt --editable
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro setup test lint atlas

repro: setup .git
	$(if $(PRESET),.venv/bin/ppo-anneal preset $(PRESET))
	.venv/bin/dvc repro
	@echo
	@echo "Report: $(CURDIR)/data/report/index.html"
	@echo "MLflow: .venv/bin/ppo-anneal ui"

setup: .venv/installed $(if $(filter $(PRESET),lunar_lander hopper minigrid warm_start),.venv/$(PRESET))

# Tests often wait for a process or a server, so it takes three to keep two cores busy.
test: .venv/dev
	.venv/bin/pytest -q -n 3 --dist worksteal

lint: .venv/dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

atlas: .venv/dev .venv/hopper
	.venv/bin/python benchmarks/atlas/run.py

.venv/bin/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed")'
	$(PYTHON) -m venv .venv

# Each installs the package with the extra that it needs, and no other.
.venv/dev: EXTRA = [dev]
.venv/lunar_lander: EXTRA = [box2d]
.venv/hopper: EXTRA = [mujoco]
.venv/minigrid: EXTRA = [minigrid]
.venv/warm_start: EXTRA = [minari]
$(addprefix .venv/,installed dev lunar_lander hopper minigrid warm_start): pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) '.$(EXTRA)'
	touch $@

# A downloaded archive has no repository. DVC needs one, and its experiments need a commit.
.git:
	git init --quiet
	git config user.name >/dev/null || git config user.name ppo-anneal
	git config user.email >/dev/null || git config user.email ppo-anneal@localhost
	git add --all
	git commit --quiet --message "Start from a downloaded archive"
