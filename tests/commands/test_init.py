"""`init --env` writes settings that suit the environment."""

import shutil
from pathlib import Path

import pytest
from projects import ROOT, sh

from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse


def made_in(folder):
    project, problems = parse(read_params(Path(folder, "params.yaml")))
    assert not problems
    return project.configured.config, project.studies["schedules"]


def test_it_names_the_environment_and_leaves_the_rest_to_auto(cli, monkeypatch, processes):
    shutil.copy(ROOT / "tests/warehouse.py", "my_store.py")
    output = cli("init project --env my_store:Warehouse-v0")
    assert "env.normalize_observations: true  (observation[" in output
    assert not sh("project", "git", "status", "--porcelain")
    config, study = made_in("project")
    assert (config.env.id, len(config.unresolved())) == ("user_envs.my_store:Warehouse-v0", 5)
    assert study.options.controls
    monkeypatch.chdir("project")
    assert "ppo.value_clip: 100000.0  (ten usual rewards)" in cli("check")


@pytest.mark.parametrize("start", ["", "--env Pendulum-v1", "--preset taxi"])
def test_every_override_is_written(cli, start):
    cli(f"init {start} -S ablation.metric=final_return -S compute.workers=1 -S ppo.epochs=3")
    params = read_params(Path("params.yaml"))
    written = params["ablation"]["metric"], params["compute"]["workers"], params["ppo"]["epochs"]
    assert written == ("final_return", 1, 3)
    assert "# passes over each rollout" in Path("params.yaml").read_text()


def test_a_new_project_is_the_repositorys_without_what_was_tried_there(cli, monkeypatch):
    cli("init checkout -S schedule.value_clip_final=0.2")
    sh("checkout", "dvc", "remote", "add", "mine", "/somewhere/private")
    for module in ("scaffold", "init"):
        monkeypatch.setattr(f"ppo_anneal.cli.{module}.TEMPLATE", Path("checkout").absolute())
    cli("init plain")
    for name in ("params.yaml", ".dvc/config"):
        assert Path("plain", name).read_bytes() == (ROOT / name).read_bytes()
    cli("init other -S seeds=3")
    assert not made_in("other")[0].scheduled()


def test_a_bad_override_makes_no_project(cli):
    assert "ppo.epochs = 0" in cli("init project -S ppo.epochs=0", code=2)
    assert not Path("project").exists()


def test_a_picture_gets_convolutions(cli):
    cli("init --env toy_envs:Pictures-v0 -S env.kwargs.shape=[40,40,3] -S ppo.epochs=2")
    config, _ = made_in(".")
    assert (config.network.encoder.name, config.ppo.epochs) == ("cnn", 2)


def test_a_file_with_a_table_beside_it_serves_init_and_train(here):
    Path("sims").mkdir()
    Path("sims/battery.py").write_text(
        "import gymnasium, pathlib, toy_envs\n"
        "price = float((pathlib.Path(__file__).parent / 'price.csv').read_text())\n"
        "gymnasium.register('Battery-v0', lambda: toy_envs.Counter(reward=price))"
    )
    Path("sims/price.csv").write_text("1000")
    env, tests = ["--env", "sims/battery.py:Battery-v0"], {"PYTHONPATH": str(ROOT / "tests")}
    sh(here, "ppo-anneal", "init", "project", *env, **tests)
    assert "about 1000 in size" in sh(here / "project", "ppo-anneal", "check", **tests)
    short = ["--seeds", "1", "--total-steps", "1", "--no-tracking"]
    assert "Evaluation return 3000.0" in sh(here, "ppo-anneal", "train", *env, *short, **tests)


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
    assert "about 10 in size" in sh(here, "ppo-anneal", "init", "project", *arguments, **tests)
    assert "valid" in sh(here / "project", "ppo-anneal", "check", **tests)


def test_a_repository_with_a_gitignore_gains_our_lines(cli):
    sh(".", "git", "init", "-q")
    Path(".gitignore").write_bytes(b"secrets.txt\r\n.venv/")
    cli("init . --trainer sb3")
    lines = Path(".gitignore").read_bytes().split(b"\r\n")
    assert (lines[:2], lines.count(b".venv/")) == ([b"secrets.txt", b".venv/"], 1)
    ignored = ["secrets.txt", "mlflow.db", "data/ablation/a"]
    assert sh(".", "git", "check-ignore", *ignored, "data/ablation/.gitkeep").split() == ignored
