import json
import logging
import os
import shutil
import socket
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from projects import STUDY, TINY, curve, outputs, runs, sh, write_params

import ppo_anneal
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Tracking
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.outputs.reader import stored_arm
from ppo_anneal.tracking import arm_runs, tracker
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.view import save_view


def linked_runs(home):
    """The runs that the link of `ppo-anneal ui` shows."""
    connection = Connection(Address.of(Tracking(), home))
    save_view(connection)
    view = connection.client.get_experiment("1").tags["mlflow.sharedViewState.ppo-anneal"]
    return connection.client.search_runs(["1"], json.loads(view)["searchFilter"])


def test_each_arms_run_says_how_it_did_and_how_to_get_it_back(cli, here):
    studies = {"tiny": STUDY["tiny"] | {"controls": True}}
    write_params(here, {"schedule.policy_lr_final": 1e-4}, studies)
    cli("compare --out a")
    client, found = runs(here)
    named = {run.data.tags["study_arm"].partition(" ")[0]: run for run in found}
    assert set(named) == {"tiny/constant", "tiny/clip", "configured"}
    assert named["tiny/constant"].data.tags["verdict"] == "baseline"
    assert len({run.info.run_name[:8] for run in found}) == 3
    assert len(runs(here, "ppo-anneal-controls")[1]) == 6
    seeds = [run.data.tags["study_arm"] for run in runs(here, "ppo-anneal-seeds")[1]]
    assert sorted(seeds) == sorted([run.data.tags["study_arm"] for run in found] * 2)

    clip = named["tiny/clip"].data
    scores = pd.read_csv("a/data/report/scores.csv").query("arm == 'clip'").return_auc
    row = json.loads(Path("a/data/report/summary.json").read_text())["comparisons"][0]
    assert clip.metrics["score/return_auc"] == pytest.approx(scores.mean())
    assert clip.metrics["score_std/return_auc"] == pytest.approx(scores.std())
    assert clip.metrics["verdict/difference"] == row["difference"]
    assert clip.tags["verdict"] == row["verdict"]
    (pick,) = json.loads(Path("a/data/report/summary.json").read_text())["recommendations"]
    everyone = [*found, *runs(here, "ppo-anneal-controls")[1]]
    marked = [run.data.tags["arm"] for run in everyone if run.data.tags["recommended"] == "true"]
    assert marked == [pick["arm"]]
    assert (clip.tags["metric"], clip.tags["baseline"]) == ("evaluation_return", "constant")
    shown = linked_runs(here)
    assert {run.data.tags["arm"] for run in shown} == {"configured", "constant"}
    assert len({run.data.tags["mlflow.runColor"] for run in shown}) == 2
    holder, _, path = clip.tags["report"].partition("/runs/")[2].partition("/artifacts/")
    report = Path(client.download_artifacts(holder, path))
    assert report.read_text() == Path("a/data/report/index.html").read_text()
    cli(clip.tags["restore"].removeprefix("ppo-anneal"))
    (restored,) = here.glob("runs/restored-*/models")
    assert outputs(restored, ["ppo"]) == outputs("a/models/ablation/tiny/clip", ["ppo"])

    cli("train --out b --lr 0.01")
    assert [run.data.params["ppo.policy_lr"] for run in linked_runs(here)] == ["0.01"]


def test_the_callers_mlflow_is_left_as_it_was(here, in_process, monkeypatch, caplog):
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT

    def state():
        variables = {name: value for name, value in os.environ.items() if "MLFLOW" in name}
        return variables, MLFLOW_HTTP_REQUEST_TIMEOUT.get(), logging.getLogger("mlflow").level

    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")  # MLflow was imported with it, and stays quiet
    caplog.set_level(logging.INFO, "mlflow")
    before = state()
    arms = {"constant": {}, "slow": {"ppo.policy_lr": 1e-5}}
    ppo_anneal.compare("CartPole-v1", arms, settings=TINY | {"tracking.experiment": "ours"})
    assert state() == before
    assert before[1:] == (120, logging.INFO)
    assert len(runs(here, "ours")[1]) == 2


def test_runs_of_different_searches_can_be_told_apart(cli, here):
    write_params(here)
    for setting in ("epochs=1:3", "epochs=1:4", "gamma=0.8,0.9"):
        cli(f"search {setting} --budget 4 --seeds 2 --out {setting[-1]}")
    assert "; 0 points" in cli("sync 9")  # whose settings still say `auto`
    names = [run.info.run_name for run in runs(here)[1]]
    assert len(set(names)) == len(names) == 6
    assert sum("of gamma on CartPole-v1" in name for name in names) == 2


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


def test_the_database_is_in_the_project_whatever_its_folder_is_called(tmp_path, in_process):
    home = tmp_path / "why? 50%25"
    home.mkdir()
    address = Address.of(Tracking(uri="sqlite:///mlflow.db?timeout=30"), home)
    Connection(address)
    assert address.database == home / "mlflow.db"
    assert set(outputs(tmp_path, ["."])) <= {f"{home.name}/mlflow.db{end}" for end in ("", ".lock")}


def test_a_deleted_experiment_long_runs_and_odd_names_do_not_stop_tracking(cli, here, monkeypatch):
    monkeypatch.setattr(arm_runs, "MAX_POINTS", 2)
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


def test_a_job_leaves_alone_an_arm_that_another_is_publishing(cli, here, monkeypatch):
    monkeypatch.setattr(arm_runs, "LOCK_SECONDS", 0)
    write_params(here)
    cli("train --out a -S tracking.experiment=first")
    arm = Arm(None, "configured", PPOConfig(), ())
    arm, _ = stored_arm(ArmFolders.of(Path("a"), arm), arm)
    with closing(arm_runs.ArmRuns(Connection(Address.of(Tracking(), here)), arm)) as other:
        other.begin()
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


@pytest.mark.parametrize(
    ("uri", "place"),
    [
        ("sqlite+pysqlite:///x.db", "sqlite+pysqlite:///{home}/x.db"),
        ("SQLite:///x.db ", "sqlite:///{home}/x.db"),
        ("file:./runs", "file://{home}/runs"),
        ("runs", "file://{home}/runs"),
        ("azureml://region/workspace", "azureml://region/workspace"),
    ],
)
def test_a_uri_is_anchored_in_the_project_only_if_it_is_local(uri, place, tmp_path):
    address = Address.of(Tracking(uri=uri), tmp_path)
    assert address.uri == place.format(home=tmp_path)
    assert address.is_server == uri.startswith("azureml")


def test_several_heads_are_tracked_in_a_store_of_files(cli, here):
    write_params(here, {"env.id": "toy_envs:TwoHeads-v0", "tracking.uri": "file:./tracked"})
    assert "warning" not in cli("train")
    (run,) = runs((here / "tracked").as_uri())[1]
    assert {"train/entropy", "train/entropy.op"} <= set(run.data.metrics)


def test_reports_open_after_the_project_has_moved(cli, here, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    write_params(Path())
    cli("train --out a")
    monkeypatch.chdir((here / "old").rename(here / "new"))
    assert "warning" not in cli("train --out b --lr 0.01")
    client, found = runs(here / "new")
    assert [len(client.list_artifacts(run.info.run_id, "report")) for run in found] == [4, 4]
    assert not (here / "old").exists()
    # They differ only in a setting that is no schedule.
    assert len({run.info.run_name for run in found}) == 2
    seeds = runs(here / "new", "ppo-anneal-seeds")[1]
    assert len({run.data.tags["study_arm"] for run in seeds}) == 2


def test_two_users_of_one_database_each_keep_their_own_reports(cli, here, monkeypatch):
    """MLflow would send the second user's to the path of the first, who made the experiment."""
    uri = f"sqlite:///{here}/mlflow.db"
    monkeypatch.setattr(Address, "artifacts", property(lambda self: self.home / "mlartifacts"))
    for user, rate in (("ann", 0.01), ("bo", 0.02)):
        (here / user).mkdir()
        monkeypatch.chdir(here / user)
        write_params(Path(), {"tracking.uri": uri, "ppo.policy_lr": rate})
        cli("train")
    client, found = runs(uri)
    for user, run in zip(("bo", "ann"), found, strict=True):
        assert run.info.artifact_uri.startswith((here / user).as_uri())
        assert len(client.list_artifacts(run.info.run_id, "report")) == 4


def test_a_failed_upload_costs_a_warning_and_all_else_is_sent(cli, here):
    write_params(here, studies=STUDY)
    Path("mlartifacts").write_text("in the way")
    assert "the report could not be sent" in cli("compare --out a")
    assert all("score/return_auc" in run.data.metrics for run in runs(here)[1])
    Path("mlartifacts").unlink()
    assert "warning" not in cli("sync a")
    assert len(list(here.glob("mlartifacts/*/artifacts/report/index.html"))) == 1


def test_a_project_in_a_git_subfolder_is_tagged_with_the_commit(cli, here, monkeypatch):
    sh(here, "git", "init", "-q")
    sh(here, "git", "commit", "-q", "--allow-empty", "-m", "first")
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    write_params(Path())
    cli("train")
    (run,) = runs(here / "inner")[1]
    assert run.data.tags["mlflow.source.git.commit"] == sh(here, "git", "rev-parse", "HEAD").strip()


@pytest.mark.parametrize("password", ["open sesame42", "mlflow", "a@b/c#d"])
def test_a_password_is_never_stored_printed_or_implied(password, cli, here):
    said = []
    for each in (password, "another"):
        shutil.rmtree("a", ignore_errors=True)
        write_params(here, {"tracking.uri": f"mysql+absent://me:{each}@127.0.0.1:1/mlflow"})
        said.append([line for line in cli("train --out a").splitlines() if "warning" in line])
        assert b"mysql+absent" not in b"".join(outputs(here, ["a", ".ppo-anneal"]).values())
    assert "mysql+absent://***" in said[0][0]
    assert "#" in password or said[0] == said[1]
    assert "warning" not in cli("sync a -S tracking.uri=null")
