"""Interrupt real processes, and damage real files."""

import errno
import json
import os
import signal
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from projects import (
    NO_AUTO,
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
from ppo_anneal.outputs.files import atomic
from ppo_anneal.pipeline import stages
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers import dispatch

LATE_FAULT = {"fault": "exception", "fault_step": 60}  # after the trial, and after pretraining


def has_saved(folder):
    """Whether the store holds an unfinished run."""
    store = Store(folder / ".ppo-anneal/store", print)
    keys = [path.parent.name + path.name for path in store.folder.glob("??/*") if not path.suffix]
    return any(not store.get(key).finished for key in keys)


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


@pytest.fixture(scope="module")
def unbroken():
    """The outputs of a run that nothing interrupts, once the first test has trained it."""
    return {}


@pytest.mark.parametrize(
    "send",
    [
        lambda own: os.killpg(own.pid, signal.SIGINT),
        lambda own: own.terminate(),
        lambda own: own.kill(),
    ],
    ids=["ctrl-c", "sigterm", "kill -9"],
)
def test_a_signal_loses_nothing(send, cli, here, database, monkeypatch, processes, unbroken):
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
    if not unbroken:
        monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
        assert "resuming" not in cli("train --out whole")
        unbroken.update(outputs("whole"))
    assert outputs("broken") == unbroken


def test_a_temporary_experiment_resumes_its_study_after_dvc_is_killed(here, processes, monkeypatch):
    checkout(here, PAUSING_SETTINGS, STUDY)
    add_pausing_env(here)
    commit(here)
    command = ["dvc", "exp", "run", "--temp", "ablate@tiny", "-n", "again"]
    interrupt(here, command, lambda own: own.kill())
    assert "resuming" in sh(here, *command)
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
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    monkeypatch.setattr(stages, "stop_with_dvc", lambda: None)
    stages.ablate()
    assert outputs(here) == resumed


@pytest.fixture
def stop_after(monkeypatch):
    """Save after every update, and be interrupted after so many saves."""
    save, left = Store.put, [None]

    def counted(*arguments):
        save(*arguments)
        left[0] = left[0] and left[0] - 1
        if left[0] == 0:
            left[0] = None
            raise KeyboardInterrupt

    monkeypatch.setattr(dispatch, "SLICE_SECONDS", 0)
    monkeypatch.setattr(Store, "put", counted)
    return lambda saves: left.__setitem__(0, saves)


def test_any_step_resumes_even_when_interrupted_again_and_again(cli, here, stop_after, monkeypatch):
    write_params(here, {"seeds": 2, "pretrain.episodes": 7, "evaluate.episodes": 200})
    for _ in range(9):
        stop_after(2)
        cli("train --out broken", code=130)
    assert "resuming" in cli("train --out broken")
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    cli("train --out whole")
    assert outputs("broken") == outputs("whole")


@pytest.mark.parametrize("change", ["settings", "code", "damage"])
def test_other_or_damaged_state_is_not_used(change, cli, here, stop_after, request):
    if change == "code":  # only a real worker records what it imports
        request.getfixturevalue("processes")
    add_pausing_env(here)
    write_params(here, PAUSING_SETTINGS)
    stop_after(3)
    cli("train", code=130)
    assert has_saved(here)
    if change == "code":
        (here / "src/user_envs/__init__.py").write_text("EDITED = True")
    if change == "damage":
        for path in here.glob(".ppo-anneal/store/??/*"):
            path.write_bytes(b"junk" * 1000)
    assert "resuming" not in cli("train" + " --lr 0.01" * (change == "settings"))


BLOCKING = """
import ctypes, pathlib, subprocess, sys
import gymnasium, toy_envs

class Blocking(toy_envs.Counter):
    def step(self, action):
        simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
        pathlib.Path("pid").write_text(str(simulator.pid))
        ctypes.PyDLL(None).sleep(200)  # in C, and holding the interpreter's lock

gymnasium.register("Blocking-v0", Blocking)
"""


def test_nothing_outlives_a_kill_though_it_blocks_in_c_or_has_children(here):
    add_pausing_env(here)
    Path("src/user_envs/blocking.py").write_text(BLOCKING)
    write_params(here, {"env.id": "user_envs.blocking:Blocking-v0"})
    with background(here, "ppo-anneal", "train", PYTHONPATH=os.pathsep.join(sys.path)) as job:
        wait_for(lambda: job.poll() or (Path("pid").exists() and Path("pid").read_text()))
        members = family(job.pid)
        assert psutil.Process(int(Path("pid").read_text())) in members
        job.kill()
        wait_for(lambda: not any(map(alive, members)), 30)


def test_seeds_that_diverge_in_pretraining_leave_the_others_to_finish(cli, here):
    output = cli(
        "train --seeds 6 --total-steps 512 -S ppo.value_lr=40000 -S ppo.rollout_steps=32"
        " -S ppo.epochs=2 -S pretrain.episodes=20 --out a"
    )
    early = pd.read_csv("a/data/pretrain/telemetry.csv").diverged.count()
    in_all = pd.read_csv("a/data/train/telemetry.csv").diverged.count()
    assert 0 < early < 6
    assert json.loads(Path("a/data/evaluate/metrics.json").read_text())["diverged"] == in_all
    assert f"{in_all} of 6 seeds diverged" in output


def test_a_full_disk_leaves_the_last_good_file(tmp_path):
    path = tmp_path / "seed_0.pt"
    path.write_bytes(b"good")
    with pytest.raises(RunError, match=r"seed_0\.pt: No space"), atomic(path, "wb") as file:
        file.write(b"half")
        assert path.read_bytes() == b"good"  # as a kill at this moment would leave it
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(own, own.read_bytes()) for own in tmp_path.iterdir()] == [(path, b"good")]


def test_a_faulty_environment_fails_the_run_in_mlflow_too(cli, here):
    write_params(here, NO_AUTO | {"env.id": "toy_envs:Counter-v0", "env.kwargs": LATE_FAULT})
    assert "the gearbox jammed" in cli("train", code=1)
    assert {
        run.info.status
        for name in ("ppo-anneal", "ppo-anneal-seeds")
        for run in runs(here, name)[1]
    } == {"FAILED"}


def test_a_dead_worker_fails_the_job_with_its_cause(here):
    with pytest.raises(RunError, match=r"worker process died \(SIGKILL"):
        train(
            "toy_envs:Counter-v0",
            NO_AUTO | {"seeds": 1, "env.kwargs": {"fault": "crash", "fault_step": 60}},
        )
