"""The pipeline under real DVC and MLflow."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
from projects import (
    ENVIRONMENT,
    ROOT,
    STUDY,
    checkout,
    commit,
    curve,
    outputs,
    runs,
    sh,
    wait_for,
    write_params,
)


def stages_run(output):
    return re.findall(r"Running stage '([^']+)'", output)


def stale(folder):
    return set(json.loads(sh(folder, "dvc", "status", "--json")))


def append(path, text):
    path.write_text(path.read_text() + text)


def test_repro_then_the_headline_experiment(tmp_path):
    project = checkout(tmp_path / "my study", studies=STUDY)
    commit(project)
    output = sh(project, "dvc", "repro")
    assert stages_run(output) == ["pretrain", "train", "evaluate", "ablate@tiny", "report"]
    assert "too_few_seeds" in output
    assert len(output.splitlines()) < 50
    files = outputs(project)
    assert files["models/ppo/seed_1.pt"] == files["models/ablation/tiny/constant/ppo/seed_1.pt"]
    summary = json.loads(files["data/report/summary.json"])
    assert [(own["arm"], own["verdict"]) for own in summary["comparisons"]] == [
        ("clip", "too_few_seeds"),
        ("configured", "identical"),
    ]
    assert files["data/evaluate/episodes.csv"].startswith(b"seed,episode,return,length,capped\n")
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
    assert stages_run(output) == ["train", "evaluate", "report"]
    telemetry = pd.read_csv(project / "data/train/telemetry.csv")
    assert telemetry["train/value_clip_fraction"].iloc[-1] > 0
    assert (
        outputs(project)["data/train/telemetry.csv"]
        == files["data/ablation/tiny/clip/train/telemetry.csv"]
    )

    client, found = runs(project)
    named = {run.info.run_name: run for run in found}
    assert set(named) == {
        "configured: no schedule",
        "configured: value_clip 10→0.2 (tight)",
        "tiny/constant",
        "tiny/clip",
    }
    assert {run.info.status for run in found} == {"FINISHED"}
    run = named["configured: value_clip 10→0.2 (tight)"]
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
    metrics = json.loads(sh(project, "dvc", "metrics", "show", "--json"))[""]["data"][
        "data/evaluate/metrics.json"
    ]["data"]
    assert run.data.metrics["evaluate/return_mean"] == metrics["return_mean"]
    assert "report/index.html" in [
        own.path for own in client.list_artifacts(run.info.run_id, "report")
    ]
    assert len(runs(project, "ppo-anneal-seeds")[1]) == 8
    assert "schedule/value_clip" in sh(project, "dvc", "plots", "show", "--json")

    assert stale(project) == set()
    append(project / "src/ppo_anneal/analysis/figures.py", "# an edit\n")
    write_params(
        project,
        {"schedule.value_clip_final": 0.2, "tracking.experiment": "other", "evaluate.episodes": 3},
        STUDY,
    )
    assert stale(project) == {"evaluate", "ablate@tiny", "report"}
    (project / "data/datasets/new").write_text("data")
    assert "pretrain" in stale(project)
    assert not list((project / ".ppo-anneal/resume").iterdir())


def test_temporary_and_queued_runs_use_their_own_code_and_the_one_store(tmp_path, blank_database):
    project = checkout(tmp_path, {"seeds": 1})
    commit(project)
    shutil.copy(blank_database, project)
    training = project / "src/ppo_anneal/learning/training.py"
    original = training.read_text()
    anchor = '"step": self.rollout.envs.steps,'
    assert anchor in original

    def mark(number):
        training.write_text(original.replace(anchor, f'{anchor} "train/mark": {number},'))

    mark(1)
    sh(project, "dvc", "exp", "run", "--temp", "-S", "schedule.value_clip_final=1")
    mark(2)
    sh(project, "dvc", "exp", "run", "--queue", "-S", "schedule.value_clip_final=0.1,0.2")
    mark(3)
    sh(project, "dvc", "queue", "start", "-j", "2")
    try:
        wait_for(lambda: len(list(project.glob("mlartifacts/*/artifacts/report"))) == 3, 240)
        wait_for(lambda: "Running" not in sh(project, "dvc", "queue", "status"))
    finally:
        sh(project, "dvc", "queue", "stop", "--kill")
    client, found = runs(project)
    marks = {
        run.data.params["schedule.value_clip_final"]: run.data.metrics["train/mark"]
        for run in found
    }
    assert marks == {"1.0": 1, "0.1": 2, "0.2": 2}
    for run in found:
        assert run.info.status == "FINISHED"
        assert len(client.list_artifacts(run.info.run_id, "report")) == 4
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
    append(packages / "ppo_anneal/analysis/figures.py", "# a newer version\n")
    assert stages_run(sh(project, "dvc", "repro", PATH=path)) == ["src/dvc.yaml:package", "report"]
    append(packages / "ppo_anneal/learning/losses.py", "# a newer version\n")
    sh(project, "dvc", "repro", "src/dvc.yaml", PATH=path)
    assert {"pretrain", "train"} <= stale(project)


def test_a_stage_refuses_bad_settings_before_importing_torch(tmp_path):
    write_params(tmp_path, {"ppo.gamma": 1.5}, {"s": {"arms": {"a": {"env": {"id": "Nope-v0"}}}}})
    command = [sys.executable, "-X", "importtime", Path(ROOT, "stages/pretrain.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "2 problems" in done.stderr
    assert not re.search(r"Traceback|\| +(torch|mlflow)$", done.stderr, re.MULTILINE)
