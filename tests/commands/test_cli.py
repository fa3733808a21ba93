import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
import toy_envs
from projects import (
    NO_AUTO,
    PAUSING_SETTINGS,
    ROOT,
    STUDY,
    add_pausing_env,
    first_release_params,
    runs,
    write_params,
)

import ppo_anneal
from ppo_anneal.config.params_file import preset_names, preset_path, read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.runner import machine


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["--version"]], ids=" ".join
)
def test_help_imports_nothing_heavy(arguments):
    script = "from ppo_anneal.cli import app; app()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script, *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "mlflow", "gymnasium"}
    assert (ppo_anneal.__version__ if "--version" in arguments else "Usage") in done.stdout


def test_flags_set_the_schedules_without_a_params_file(cli):
    flags = (
        "--lr 3e-4 --lr-decay 0.9 --ent-coef 0.05 --ent-decay 0.9 --value-coef 1"
        " --value-coef-final 0.1 --value-clip 5 --value-clip-final 0.5"
    )
    cli(
        f"train --env Acrobot-v1 --total-steps 1e2 --num-envs 2 --seeds 3,5 {flags} --out a -S"
        " ppo.rollout_steps=16 -S pretrain.episodes=0"
    )
    telemetry = pd.read_csv("a/data/train/telemetry.csv")
    assert telemetry.groupby("seed").step.max().to_dict() == {3: 128, 5: 128}
    ends = {
        "policy_lr": [3e-4, 3e-5],
        "entropy_coef": [0.05, 0.005],
        "value_coef": [1, 0.1],
        "value_clip": [5, 0.5],
    }
    for name, expected in ends.items():
        assert telemetry[f"schedule/{name}"].iloc[[0, -1]].tolist() == pytest.approx(expected)
    assert "already finished" in cli("train --resume latest")
    assert "other settings" in cli("train --out a", code=2)
    assert "no run" in cli("train --resume b", code=2)


def test_check_shows_schedules_arms_steps_and_whether_seeds_suffice(cli, here):
    write_params(here, studies=STUDY)
    output = " ".join(cli("check").split())
    assert "value_clip 10 3.76 1.41 0.532 0.2" in output
    assert "2 seeds are too few" in output
    assert "2 arms, 4 runs, 768 PPO steps" in output  # your settings equal one of the arms
    assert "6 seeds are enough" in cli("check -S seeds=6")
    with_controls = cli("check -S seeds=7 -S ablation.studies.tiny.controls=true")
    assert "7 seeds are enough for a verdict" in with_controls
    assert "6 seeds are too few to show that a constant beats" in cli(
        "check -S seeds=6 -S ablation.studies.tiny.controls=true"
    )
    assert "configured: ppo.gamma=0.99" in cli("check -S ablation.studies.tiny.base.ppo.gamma=0.5")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.id": "CartPoel-v1"}, "unknown environment.*CartPole"),
        ({"env.id": "user_envs.maze:Maze-v0"}, "No module named"),
        ({"env.kwargs": {"colour": 1}}, "env.kwargs = .*unexpected keyword"),
        ({"env.wrappers": ["gymnasium.wrappers:Nope"]}, "env.wrappers = .*Nope"),
        ({"env.curriculum.lenght": {"start": 1, "final": 2}}, "did you mean length"),
        ({"ppo.entropy_weights": {"acton": 1}}, "did you mean action"),
        ({"ablation.metric": "return_acu"}, "did you mean return_auc"),
        ({"ablation.metric": "steps_to_threshold", "env.id": "Pendulum-v1"}, "no reward threshold"),
        ({"compute.device": "cuda:63"}, r"finds \d+ GPUs"),
        ({"network.hidden": [65536] * 9}, r"needs about [\d,.]+ GB"),
        ({"seeds": 10_000, "evaluate.episodes": 100_000}, "limit is 5,000,000"),
        ({"network.encoder": "cnn"}, "needs a picture or a grid"),
        ({"env.files": ["nowhere.csv"]}, "does not exist"),
        ({"ablation.metric": "evaluation_auc"}, "needs ppo.evaluate_every"),
        ({"ppo.total_steps": 1e10}, "limit is 20,000,000"),
    ],
)
def test_what_this_machine_cannot_run_is_refused(settings, message, cli, here):
    write_params(here, settings, STUDY)
    output = cli("check", code=2)
    assert "1 problem" in output
    assert re.search(message, output)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  action_noise: 0.0", "", "ppo.action_noise is missing"),
        ("lr_decay:  #", "0.2:  #", "put the name 0.2 in quotes"),
    ],
)
def test_check_refuses_what_dvc_would(old, new, message, cli):
    Path("dvc.yaml").write_text("stages: {pretrain: {params: [ppo.action_noise]}}")
    text = first_release_params()
    Path("params.yaml").write_text(text.replace(old, new))
    assert message in cli("check", code=2)


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_memory_limit_holds(file, cli, here, monkeypatch):
    write_params(here)
    monkeypatch.setattr(machine, "CGROUPS", here / "cgroup")
    (here / "cgroup/memory").mkdir(parents=True)
    (here / "cgroup" / file).write_text("500000000\n")
    assert "this machine allows 0.5 GB" in cli("check", code=2)


def test_train_diagnoses_its_run_and_shows_a_small_return_in_full(cli, here):
    counter = {"env.id": "toy_envs:Counter-v0", "env.kwargs": {"reward": 0.32}}
    write_params(here, counter | {"ppo.value_coef": 0})
    output = cli("train")
    assert "train: 2 runs done, mean return 0.96" in output
    assert "diagnosis, your settings: The critic is frozen, because ppo.value_coef is 0" in output


def test_results_of_other_code_are_not_overwritten(cli, here, processes):
    add_pausing_env(here)
    write_params(here, PAUSING_SETTINGS)
    cli("train --out a")
    Path("src/user_envs/__init__.py").write_text("EDITED = True")
    assert "other code" in cli("train --out a", code=2)


def test_a_missing_extra_gives_the_install_command(cli, here, monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    write_params(here, {"env.id": "Hopper-v5", "compute.scheduler": "tcp://127.0.0.1:1"})
    output = cli("check", code=2)
    assert "pip install 'ppo-anneal[mujoco]'" in output
    assert "pip install 'ppo-anneal[cluster]'" in output


def test_init_overwrites_nothing(cli, here):
    Path("study").mkdir()
    Path("study/params.yaml").write_text("mine")
    assert "params.yaml" in cli("init study", code=2)
    assert [(own.name, own.read_text()) for own in Path("study").iterdir()] == [
        ("params.yaml", "mine")
    ]
    assert "did you mean pendulum" in cli("init other --preset pendulm", code=2)
    assert not Path("other").exists()


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_replaces_earlier_settings_and_keeps_every_key(name, cli, here):
    shipped = ROOT / "tests/fixtures/params-v1.yaml"
    Path("params.yaml").write_text(first_release_params().replace("gamma: 0.99", "gamma: 0.1"))
    assert "--force" in cli(f"preset {name}", code=2)
    cli(f"preset {name} --force")
    written = read_params(Path("params.yaml"))
    assert parse(written) == (parse(read_params(preset_path(name)))[0], [])
    assert parse(written)[0].studies
    assert all(
        set(written[key]) >= set(keys) - {"compile"}
        for key, keys in read_params(shipped).items()
        if key != "seeds"
    )
    assert "# discount" in Path("params.yaml").read_text()
    if name != "warm_start" and (name != "hopper" or importlib.util.find_spec("mujoco")):
        assert "are enough" in cli("check")


def test_resume_keeps_the_tracking_settings_and_says_when_it_starts_over(cli, here, monkeypatch):
    write_params(
        here,
        NO_AUTO
        | {"env.id": "toy_envs:Counter-v0", "env.kwargs": {"fault": "exception", "fault_step": 60}},
    )
    cli("train --out a -S tracking.experiment=mine -S pretrain.episodes=0", code=1)
    monkeypatch.setattr(toy_envs.Counter, "action_space", gymnasium.spaces.Discrete(3))
    assert "starting from the beginning" in cli("train --resume latest", code=1)
    client, found = runs(here, "mine")
    assert len(found) == 2
    assert client.get_experiment_by_name("ppo-anneal") is None


def test_an_environment_of_ones_own_needs_no_init_file(cli, here):
    Path("src/user_envs").mkdir(parents=True)
    Path("src/user_envs/bare.py").write_text(
        "import gymnasium\ngymnasium.register('Bare-v0', 'toy_envs:Counter')"
    )
    write_params(here)
    assert "user_envs.bare:Bare-v0" in cli("train --env bare:Bare-v0", code=2)
    assert "return 3.0" in cli("train --env user_envs.bare:Bare-v0")


def test_a_preset_fills_a_section_that_was_emptied(cli):
    Path("params.yaml").write_text("schedule:\n  # value_clip_final: 1\nppo:\n  weight_decay:\n")
    cli("preset pendulum --force")
    written, preset = (
        parse(read_params(own)) for own in (Path("params.yaml"), preset_path("pendulum"))
    )
    assert written == preset


@pytest.mark.parametrize("key", ["seeds", "+seeds", "params.yaml:seeds"])
def test_a_budget_keeps_the_seeds_that_the_command_gives(key, cli, monkeypatch):
    given = {}
    monkeypatch.setattr("ppo_anneal.cli.studies.compare", lambda data, *_: given.update(data) or [])
    cli(f"compare --max-runs 40 -S {key}=5")
    assert given["seeds"] == 5
