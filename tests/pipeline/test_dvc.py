"""The pipeline under real DVC and MLflow."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from projects import (
    ENVIRONMENT,
    PAUSING_SETTINGS,
    ROOT,
    STUDY,
    add_pausing_env,
    alive,
    checkout,
    commit,
    curve,
    family,
    outputs,
    runs,
    sh,
    stages_run,
    stale,
    wait_for,
    wait_for_queue,
    write_params,
)

EVERY_STAGE = ["pretrain", "train", "evaluate", "ablate@tiny", "controls", "report"]


SHOP = """
import pathlib, gymnasium, numpy, rules

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prices):
        self.price = float(pathlib.Path(prices).read_text())

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, rules.FACTOR * self.price, True, False, {}

gymnasium.register("Shop-v0", Shop)
"""


def append(path, text):
    path.write_text(path.read_text() + text)


def test_repro_then_the_headline_experiment(tmp_path):
    project = checkout(tmp_path / "my study", studies=STUDY)
    commit(project)
    output = sh(project, "dvc", "repro")
    assert stages_run(output) == ["inputs", *EVERY_STAGE]
    assert re.search("(Ship|Keep) .*, for now. The chance that", output), output
    assert len(output.splitlines()) < 70
    assert "WARNING" not in output
    files = outputs(project)
    assert files["models/ppo/seed_1.pt"] == files["models/ablation/tiny/constant/ppo/seed_1.pt"]
    summary = json.loads(files["data/report/summary.json"])
    assert [(own["arm"], own["verdict"]) for own in summary["comparisons"]] == [
        ("clip", "too_few_seeds"),
        ("configured", "identical"),
    ]
    assert files["data/evaluate/episodes.csv"].startswith(b"seed,episode,return,length,capped,")
    assert files["data/report/scores.csv"].startswith(b"study,arm,seed,return_auc,final_return,")

    output = sh(
        project,
        "dvc",
        "exp",
        "run",
        "-n",
        "tight",
        "-S",
        "schedule.value_clip_final=0.2",
        "-S",
        "compute.workers=2",
    )
    assert stages_run(output) == ["inputs", "train", "evaluate", "controls", "report"]
    assert "train: 2 runs done (2 reused)" in output  # the study holds them
    telemetry = pd.read_csv(project / "data/train/telemetry.csv")
    assert telemetry["train/value_clip_fraction"].iloc[-1] > 0
    assert (
        outputs(project)["data/train/telemetry.csv"]
        == files["data/ablation/tiny/clip/train/telemetry.csv"]
    )

    client, found = runs(project)
    named = {run.info.run_name.rpartition(" · ")[0]: run for run in found}  # less their codes
    # An arm has a second run if the experiment judged it otherwise.
    assert sorted(named.keys() - {"clip · tiny · tight", "constant · tiny · tight"}) == [
        "clip · tiny",
        "constant · tiny",
        "no schedule · configured",
        "value_clip 10→0.2 · configured · tight",
    ]
    assert (len(found), {run.info.status for run in found}) == (len(named), {"FINISHED"})
    run = named["value_clip 10→0.2 · configured · tight"]
    assert curve(client, run, "schedule/value_clip")[::2] == [(64, 10), (192, 0.2)]
    assert [value for _, value in curve(client, run, "train/entropy")] == telemetry.groupby(
        "update"
    )["train/entropy"].mean().tolist()
    assert run.data.params["schedule.value_clip_final"] == "0.2"
    assert run.data.tags["dvc.experiment"] == "tight"
    assert (
        run.data.tags["mlflow.source.git.commit"] == sh(project, "git", "rev-parse", "HEAD").strip()
    )
    assert "pretrain/value_loss" in run.data.metrics
    shown = json.loads(sh(project, "dvc", "metrics", "show", "--json"))
    metrics = shown[""]["data"]["data/evaluate/metrics.json"]["data"]
    assert run.data.metrics["evaluate/return_mean"] == metrics["return_mean"]
    assert "report/index.html" in [
        own.path for own in client.list_artifacts(run.info.run_id, "report")
    ]
    assert len(runs(project, "ppo-anneal-seeds")[1]) == 8
    assert "schedule/value_clip" in sh(project, "dvc", "plots", "show", "--json")

    shown = sh(project, "dvc", "exp", "show", "--csv", "--keep", "verdict|difference")
    table = pd.read_csv(io.StringIO(shown)).set_index("Experiment")
    assert table.verdict["tight"] == "too_few_seeds"
    assert float(table.difference["tight"]) == pytest.approx(run.data.metrics["verdict/difference"])
    sh(project, *shlex.split(run.data.tags["restore"]))
    (restored,) = project.glob("runs/restored-*")
    assert outputs(restored, ["."]) == outputs(project / "models/ppo", ["."])

    assert stale(project) == set()
    append(project / "src/ppo_anneal/runner/workers/slices.py", "EDITED = True\n")
    append(project / "src/ppo_anneal/ppo/phases/on_policy.py", "# only a comment\n")
    append(project / "src/ppo_anneal/report/svg.py", "EDITED = True\n")
    write_params(project, {"schedule.value_clip_final": 0.2, "tracking.experiment": "b"}, STUDY)
    assert stale(project) == {"report"}
    (project / "data/datasets/new").write_text("data")
    assert stale(project) == {"pretrain", "ablate@tiny", "report"}


def test_dvc_reruns_when_the_environment_changes_outside_the_project(tmp_path, blank_database):
    settings = {"seeds": 1, "env.id": "shop:Shop-v0", "env.kwargs.prices": "data/price.csv"}
    project, path = checkout(tmp_path / "project", settings, STUDY), {"PYTHONPATH": str(tmp_path)}
    shutil.copy(blank_database, project)
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "rules.py").write_text("FACTOR = 1")
    (project / "data/price.csv").write_text("1")
    sh(project, "dvc", "repro", "train", **path)
    (run,) = runs(project)[1]  # no report follows, so the stage must log it, however short it is
    assert run.data.metrics["train/episode_return"] == 1
    for file, text in ((tmp_path / "rules.py", "FACTOR = 100"), (project / "data/price.csv", "2")):
        assert not {"pretrain", "train"} & stale(project, **path)
        before = (project / "data/inputs/studies/tiny.json").read_text()
        file.write_text(text)
        assert stages_run(sh(project, "dvc", "repro", "train", **path))[1:] == ["pretrain", "train"]
        assert (project / "data/inputs/studies/tiny.json").read_text() != before
    assert set(pd.read_csv(project / "data/train/telemetry.csv")["train/episode_return"]) == {200}


def test_a_queued_experiment_is_logged_while_it_runs(tmp_path, blank_database):
    project = checkout(tmp_path, PAUSING_SETTINGS | {"seeds": 1})
    add_pausing_env(project)
    commit(project)
    shutil.copy(blank_database, project)
    sh(project, "dvc", "exp", "run", "--queue", "-n", "slow", "train")
    pausing = ENVIRONMENT | {"PAUSE": str(project / "paused")}
    # Not through a pipe, which the queue's worker would hold open to its end.
    subprocess.run(["dvc", "queue", "start"], cwd=project, env=pausing, check=True)
    try:
        wait_for((project / "paused").exists)
        client = MlflowClient(f"sqlite:///{project}/mlflow.db")
        (run,) = wait_for(lambda: client.search_runs(["1"], "metrics.`train/entropy` > 0"))
        assert (run.info.status, run.data.tags["dvc.experiment"]) == ("RUNNING", "slow")
    finally:
        sh(project, "dvc", "queue", "stop", "--kill")
    worker = int((project / "paused").read_text())
    wait_for(lambda: not any(map(alive, family(worker))), 60)


def test_temporary_and_queued_runs_use_their_own_code_and_the_one_store(tmp_path, blank_database):
    project = checkout(tmp_path, {"seeds": 1})
    commit(project)
    shutil.copy(blank_database, project)
    training = project / "src/ppo_anneal/ppo/phases/on_policy.py"
    original = training.read_text()
    anchor = '**{f"schedule/{name}": value for name, value in self.scheduled.items()},'
    assert anchor in original

    def mark(number):
        training.write_text(original.replace(anchor, f'{anchor} "train/mark": {number},'))

    mark(1)
    sh(project, "dvc", "exp", "run", "--temp", "train", "-S", "schedule.value_clip_final=1")
    mark(2)
    sh(project, "dvc", "exp", "run", "--queue", "-S", "schedule.value_clip_final=0.1,0.2")
    mark(3)
    sh(project, "dvc", "queue", "start", "-j", "2")
    try:
        wait_for(lambda: len(list(project.glob("mlartifacts/*/artifacts/report"))) == 2, 240)
        wait_for_queue(project)
    finally:
        sh(project, "dvc", "queue", "stop", "--kill")
    client, found = runs(project)
    marks = {
        run.data.params["schedule.value_clip_final"]: run.data.metrics["train/mark"]
        for run in found
    }
    assert marks == {"1.0": 1, "0.1": 2, "0.2": 2}
    assert {run.info.status for run in found} == {"FINISHED"}
    reports = [len(client.list_artifacts(run.info.run_id, "report")) for run in found]
    assert reports == [4, 4, 0]  # the oldest ran no report
    assert not (project / "data/train").exists()


def test_the_wheel_makes_a_project_that_reruns_after_an_upgrade(tmp_path, blank_database):
    sh(ROOT, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    sh(tmp_path, sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    sh(
        tmp_path,
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    # The dependencies are borrowed. The checkout is not: .pth files are not followed in turn.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    path = f"{python.parent}:{ENVIRONMENT['PATH']}"

    sh(tmp_path, python.with_name("ppo-anneal"), "init", "my-study", "--preset", "pendulum")
    project = tmp_path / "my-study"
    assert (project / "dvc.yaml").read_bytes() == (ROOT / "dvc.yaml").read_bytes()
    assert not sh(project, "git", "status", "--porcelain")
    write_params(project)
    shutil.copy(blank_database, project)
    sh(project, "dvc", "repro", PATH=path)
    assert (project / "data/report/index.html").exists()
    append(packages / "ppo_anneal/report/svg.py", "NEWER = True\n")
    assert stale(project, PATH=path) == {"report"}
    append(packages / "ppo_anneal/ppo/phases/telemetry.py", "NEWER = True\n")
    assert {"pretrain", "train"} <= stale(project, PATH=path)


def test_a_stage_refuses_bad_settings_before_importing_torch(tmp_path):
    write_params(tmp_path, {"ppo.gamma": 1.5}, {"s": {"arms": {"a": {"env": {"id": "Nope-v0"}}}}})
    command = [sys.executable, "-X", "importtime", Path(ROOT, "stages/pretrain.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "2 problems" in done.stderr
    assert not re.search(r"Traceback|\| +(torch|mlflow)$", done.stderr, re.MULTILINE)
