"""`init --env` writes settings that suit the environment."""

import shutil
from pathlib import Path

import numpy as np
from learners import column, evaluate, train
from projects import ROOT, sh

from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse


def made_in(folder):
    project, problems = parse(read_params(Path(folder, "params.yaml")))
    assert not problems
    return project.configured.config, project.studies["schedules"]


def test_a_task_in_raw_units_is_learned_with_no_edit(cli, monkeypatch):
    shutil.copy(ROOT / "tests/warehouse.py", "my_store.py")
    output = cli("init project --env my_store:Warehouse-v0")
    assert "env.normalize_observations: true  (its features are" in output
    assert not sh("project", "git", "status", "--porcelain")
    config, study = made_in("project")
    assert (config.env.scale_actions, config.ppo.entropy_coef) == (True, 0)
    assert config.ppo.value_clip > 1000
    assert [arm.name for arm in study.arms] == ["constant", "lr_decay", "value_clip"]
    assert study.options.controls and study.options.margin > 100
    monkeypatch.chdir("project")
    assert "are enough" in cli("check")
    checkpoint = train(config, parent=train(config, phase="pretrain")[1])[1]
    assert np.mean(column(evaluate(config, checkpoint), "return")) > 85_000


def test_at_the_defaults_the_diagnosis_says_what_is_wrong(cli):
    output = cli("train --env warehouse:Warehouse-v0 --seeds 2 --total-steps 12288")
    assert "Observations are far from unit scale" in output
    assert "The value clip nearly always binds" in output


def test_a_task_on_unit_scale_keeps_its_observations(cli):
    cli("init --env CartPole-v1")
    config, study = made_in(".")
    assert not config.env.normalize_observations
    assert "entropy_decay" in [arm.name for arm in study.arms]
    assert study.options.margin == 9


def test_an_environment_that_fails_makes_no_project(cli):
    assert "unknown environment" in cli("init project --env CartPoel-v1", code=2)
    assert not Path("project").exists()


def test_files_that_name_each_other_and_their_data_come_along(here):
    Path("stall.py").write_text(
        "import gymnasium\nfrom stall_base import Stall\n"
        "gymnasium.register('Stall-v0', 'stall:Stall')"
    )
    Path("stall_base.py").write_text(
        "import toy_envs\nclass Stall(toy_envs.Counter):\n"
        "    def __init__(self, path): super().__init__(reward=float(open(path).read()))"
    )
    Path("price.csv").write_text("7")
    tests = {"PYTHONPATH": str(ROOT / "tests")}
    arguments = ["--env", "stall:Stall-v0", "-S", "env.kwargs.path=price.csv"]
    assert "returns 21" in sh(here, "ppo-anneal", "init", "project", *arguments, **tests)
    assert "valid" in sh(here / "project", "ppo-anneal", "check", **tests)
