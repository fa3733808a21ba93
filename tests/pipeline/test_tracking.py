import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import pytest
from projects import (
    background,
    curve,
    free_port,
    kill,
    outputs,
    runs,
    wait_for,
    write_params,
)

from ppo_anneal.pipeline.runs.outputs import Places
from ppo_anneal.pipeline.tracking import publisher, tracker
from ppo_anneal.pipeline.tracking.runs import TrackedRun
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.pipeline.tracking.sync import stored_subject
from ppo_anneal.settings.project import Arm, Tracking
from ppo_anneal.settings.run import Run


def points(uri):
    found = {}
    for experiment in ("ppo-anneal", "ppo-anneal-seeds"):
        client, listed = runs(uri, experiment)
        for run in listed:
            assert run.info.run_name not in found
            found[run.info.run_name] = {name: curve(client, run, name) for name in run.data.metrics}
    return found


@pytest.mark.usefixtures("database")
def test_a_server_that_dies_midway_costs_one_warning_and_sync_fills_the_gap(cli, here, monkeypatch):
    write_params(here)
    port, write = free_port(), TrackedRun.write
    with background(here, "ppo-anneal", "ui", "--port", str(port)) as server:
        wait_for(lambda: "Open" in server.log.read_text() or server.poll() is not None)
        assert (
            f"http://127.0.0.1:{port}/#/experiments/1/runs?workflowType=machine_learning"
            in server.log.read_text()
        )
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}/health").read() == b"OK"

        def write_then_die(run, tags):
            write(run, {} if "ppo_anneal.train" in tags else tags)
            if "ppo_anneal.train" in tags:
                kill(server)

        with monkeypatch.context() as patch:
            patch.setattr(TrackedRun, "write", write_then_die)
            output = cli(f"train --out a -S tracking.uri=\\'http://me:hunter2@127.0.0.1:{port}\\'")
    assert output.count("warning") == 1
    assert "hunter2" not in output
    assert not any(b"hunter2" in content for content in outputs(here, ["."]).values())

    assert "; 0 points" not in cli("sync a")
    assert "; 0 points" in cli("sync a")
    cli("train --out b -S tracking.uri=sqlite:///unbroken.db")
    assert outputs("a") == outputs("b")
    assert points(here) == points(f"sqlite:///{here}/unbroken.db")
    assert {run.info.status for run in runs(here)[1]} == {"FINISHED"}


@pytest.mark.parametrize("silent", [False, True], ids=["down", "silent"])
def test_a_server_that_never_answers_costs_one_warning(silent, cli, here, monkeypatch):
    write_params(here)
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if silent:
            server.listen()
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}"
        )
        output = cli("train --out a")
        assert (output.count("warning"), "hunter2" in output) == (1, False)
        assert Path("a/data/evaluate/metrics.json").exists()
        if not silent:
            assert "hunter2" not in cli("sync a", code=1)


KILLED_WHILE_CREATING = """
import os, pathlib, signal, sqlalchemy
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.settings.project import Tracking

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if "CREATE TABLE experiment_tags" in statement:  # in the middle of a migration
        os.kill(os.getpid(), signal.SIGKILL)

Store.of(Tracking(), pathlib.Path()).connect(pathlib.Path())
"""


def test_a_kill_while_the_database_is_created_leaves_it_usable(here, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(here))
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WHILE_CREATING]).returncode == -signal.SIGKILL
    )
    client, arms, _ = Store.of(Tracking(), here).connect(here)
    made = client.create_run(arms)
    Store.of(Tracking(), here).connect(here)
    assert [run.info.run_id for run in runs(here)[1]] == [made.info.run_id]


def test_the_database_is_in_the_project_whatever_its_folder_is_called(tmp_path):
    home = tmp_path / "why? 50%25"
    home.mkdir()
    store = Store.of(Tracking(uri="sqlite:///mlflow.db?timeout=30"), home)
    store.connect(home)
    assert store.database == home / "mlflow.db"
    assert set(outputs(tmp_path, ["."])) <= {f"{home.name}/mlflow.db{end}" for end in ("", ".lock")}


def test_a_deleted_experiment_long_runs_and_odd_names_do_not_stop_tracking(cli, here, monkeypatch):
    monkeypatch.setattr(publisher, "MAX_POINTS", 2)
    write_params(
        here,
        {
            "env.id": "toy_envs:Spaces-v0",
            "env.kwargs": {"action": "nested"},
            "ppo.total_steps": 256,
        },
    )
    assert "warning" not in cli("train --out a")
    client, (run,) = runs(here)
    assert [step for step, _ in curve(client, run, "train/entropy/z_move_0")] == [64, 192, 256]
    client.delete_experiment(run.info.experiment_id)
    cli("sync a")
    assert runs(here)[1][0].data.metrics == run.data.metrics


def test_a_diverged_seed_is_recorded_everywhere(cli, here):
    write_params(here, {"ppo.policy_lr": 1e30})
    assert "seed 1 diverged at update 0" in cli("train --out a")
    assert all(
        run.data.tags["diverged"].startswith("update 0")
        for run in runs(here, "ppo-anneal-seeds")[1]
    )


def test_a_job_leaves_alone_an_arm_that_another_is_publishing(cli, here):
    write_params(here)
    cli("train --out a -S tracking.experiment=first")
    arm = Arm(None, "configured", Run())
    subject, _ = stored_subject(arm, Places.of(Path("a"), arm))
    with publisher.Publisher(Store.of(Tracking(), here), here) as other:
        other.begin(subject, "train")
        assert "; 0 points" in cli("sync a -S tracking.experiment=ppo-anneal")
    assert "; 0 points" not in cli("sync a -S tracking.experiment=ppo-anneal")


def test_sync_fills_the_store_that_the_folder_names(cli, here, monkeypatch):
    Path("project").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("project")
        write_params(Path(), {"tracking.experiment": "theirs"})
        cli("train --out a -S tracking.experiment=mine")
        assert "; 0 points" in cli("sync a")
    shutil.copytree("project/a/data", "project/data")
    assert "; 0 points" not in cli("sync project")
    assert len(runs(here / "project", "theirs")[1]) == 1
    assert "no outputs" in cli("sync missing", code=2)
    assert [own.name for own in here.iterdir()] == ["project"]


def test_a_rerun_with_other_results_gets_a_new_run(cli, here):
    write_params(here, {"env.id": "toy_envs:Unrepeatable-v0"})
    cli("train --out a")
    cli("train --out a")
    latest, earlier = runs(here)[1]
    assert earlier.data.tags["ppo_anneal.key"] == "superseded"
    loss = pd.read_csv("a/data/train/curves.csv")["train/value_loss"].iloc[-1]
    assert latest.data.metrics["train/value_loss"] == pytest.approx(loss, rel=1e-12)
    assert "; 0 points" in cli("sync a")
