"""Interrupt real processes, and damage real files."""

import errno
import os
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from projects import (
    PAUSING_SETTINGS,
    STUDY,
    add_pausing_env,
    alive,
    background,
    checkout,
    commit,
    curve,
    family,
    outputs,
    runs,
    sh,
    wait_for,
    write_params,
)

from ppo_anneal import RunError, train
from ppo_anneal.pipeline import stages
from ppo_anneal.pipeline.runs import dispatch, ledger
from ppo_anneal.pipeline.runs.ledger import open_ledger
from ppo_anneal.pipeline.runs.outputs import atomic


def has_saved(folder):
    for path in folder.glob(".ppo-anneal/resume/*/state.db"):
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.Error):
            return database.execute("select count(*) from rows").fetchone()[0]
    return False


def interrupt(folder, command, send):
    """Returns the exit code and the output, once none of the command's processes is left."""
    flag = folder / ".ppo-anneal" / "paused"
    with background(folder, *command, PAUSE=str(flag)) as process:
        wait_for(lambda: process.poll() is not None or (flag.exists() and has_saved(folder)))
        assert process.poll() is None, process.log.read_text()
        members = family(process.pid)
        send(process)
        wait_for(lambda: not any(map(alive, members)), 60)
        return process.wait(), process.log.read_text()


@pytest.mark.parametrize(
    "send",
    [
        lambda own: os.killpg(own.pid, signal.SIGINT),
        lambda own: own.terminate(),
        lambda own: own.kill(),
    ],
    ids=["ctrl-c", "sigterm", "kill -9"],
)
def test_a_signal_loses_nothing(send, cli, here):
    add_pausing_env(here)
    write_params(here, PAUSING_SETTINGS)
    code, output = interrupt(here, ["ppo-anneal", "train", "--out", "broken"], send)
    if code != -signal.SIGKILL:
        assert (code, output.splitlines()[-1]) == (
            130,
            "interrupted: run the same command again to resume",
        )
        assert [run.info.status for run in runs(here)[1]] == ["KILLED"]
    assert "resuming" in cli("train --resume latest -S compute.workers=2")
    client, (run,) = runs(here)
    assert [step for step, _ in curve(client, run, "train/entropy")] == [64, 128, 192]
    assert run.info.status == "FINISHED"
    assert "resuming" not in cli("train --out whole")
    assert outputs("broken") == outputs("whole")
    assert not list(here.glob(".ppo-anneal/resume/*"))


@pytest.mark.usefixtures("database")
def test_a_temporary_experiment_resumes_its_study_after_dvc_is_killed(
    here, in_process, monkeypatch
):
    checkout(here, PAUSING_SETTINGS, STUDY)
    add_pausing_env(here)
    commit(here)
    command = ["dvc", "exp", "run", "--temp", "ablate@tiny", "-n", "again"]
    interrupt(here, command, lambda own: own.kill())
    assert "resuming" in sh(here, *command)
    assert [run.info.status for run in runs(here)[1]] == ["FINISHED"] * 2
    lock = sh(
        here,
        "git",
        "show",
        sh(here, "git", "for-each-ref", "--format=%(objectname)", "refs/exps/*/*/again").strip()
        + ":dvc.lock",
    )
    (here / "dvc.lock").write_text(lock)
    sh(here, "dvc", "checkout", "ablate@tiny")
    resumed = outputs(here)
    assert "models/ablation/tiny/clip/ppo/seed_1.pt" in resumed
    monkeypatch.setenv("DVC_STAGE", "ablate@tiny")
    monkeypatch.setattr(stages, "stop_with_dvc", lambda: None)
    stages.ablate()
    assert outputs(here) == resumed
    assert len(runs(here)[1]) == 2


@pytest.fixture
def stop_after(monkeypatch):
    """Save after every update, and be interrupted after so many saves."""
    save, left = ledger.Ledger.save, [None]

    def counted(*arguments):
        save(*arguments)
        left[0] = left[0] and left[0] - 1
        if left[0] == 0:
            left[0] = None
            raise KeyboardInterrupt

    monkeypatch.setattr(dispatch, "SLICE_SECONDS", 0)
    monkeypatch.setattr(ledger.Ledger, "save", counted)
    return lambda saves: left.__setitem__(0, saves)


def test_any_step_resumes_even_when_interrupted_again_and_again(cli, here, stop_after):
    write_params(here, {"seeds": 3, "pretrain.episodes": 7, "evaluate.episodes": 60})
    for workers in (1, 2, 3, 1, 2, 1, 3):
        stop_after(2)
        cli(f"train --out broken -S compute.workers={workers}", code=130)
    assert "resuming" in cli("train --out broken")
    cli("train --out whole")
    assert outputs("broken") == outputs("whole")


@pytest.mark.parametrize("change", ["settings", "code", "damage"])
def test_other_or_damaged_state_is_not_used(change, cli, here, stop_after):
    add_pausing_env(here)
    write_params(here, PAUSING_SETTINGS)
    stop_after(2)
    cli("train", code=130)
    if change == "code":
        (here / "src/user_envs/__init__.py").write_text("# an edit")
    if change == "damage":
        next(here.glob(".ppo-anneal/resume/*/state.db")).write_bytes(b"junk" * 1000)
    assert "resuming" not in cli("train" + " --lr 0.01" * (change == "settings"))


def test_state_does_not_pile_up_and_a_twin_job_waits(tmp_path):
    home, said = tmp_path, []
    for job in range(100, 120):  # the last ten fail before they save anything
        with suppress(KeyboardInterrupt), open_ledger(home, str(job), lambda _: None) as own:
            own.save(1, [("key", False, b"", [])] * (job < 110))
            raise KeyboardInterrupt
    kept = [int(own.name) for own in home.glob("resume/*")]
    assert len(kept) == ledger.KEPT_JOBS
    assert max(kept) < 110

    def twin():
        with open_ledger(home, "same", said.append) as own:
            said.append(own.is_empty())

    with open_ledger(home, "same", said.append) as own:
        own.save(1, [("key", False, b"", [])])
        thread = threading.Thread(target=twin)
        thread.start()
        wait_for(lambda: said)
    thread.join()
    assert said == ["waiting for another job that holds this one's lock", True]


def test_a_full_disk_leaves_the_last_good_file(tmp_path):
    path = tmp_path / "seed_0.pt"
    path.write_bytes(b"good")
    with pytest.raises(RunError, match=r"seed_0\.pt: No space"), atomic(path, "wb") as file:
        file.write(b"half")
        assert path.read_bytes() == b"good"  # as a kill at this moment would leave it
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(own, own.read_bytes()) for own in tmp_path.iterdir()] == [(path, b"good")]


def test_a_faulty_environment_fails_the_run_in_mlflow_too(cli, here):
    write_params(here, {"env.id": "toy_envs:Counter-v0", "env.kwargs": {"fault": "exception"}})
    assert "the gearbox jammed" in cli("train", code=1)
    assert {
        run.info.status
        for name in ("ppo-anneal", "ppo-anneal-seeds")
        for run in runs(here, name)[1]
    } == {"FAILED"}


def test_a_dead_worker_fails_the_job_with_its_cause(here):
    with pytest.raises(RunError, match=r"worker process died \(SIGKILL"):
        train("toy_envs:Counter-v0", {"seeds": 1, "env.kwargs": {"fault": "crash"}})
