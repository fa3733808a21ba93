"""A stage outlives failed runs, and returns what has finished when it has to stop."""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from projects import alive, family

from ppo_anneal import RunError
from ppo_anneal.analysis.results import CRASHED
from ppo_anneal.config.dotted import nest
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.stage import Stage
from ppo_anneal.runner.workspace import open_store

ARMS = {name: {"hyperparams": {"name": name}} for name in "abc"}


@contextmanager
def study(train, out="out", trains=True, max_hours=None, **more):
    """Yields a stage and the three arms of its study."""
    settings = {"seeds": 4, "trainer.function": "train", "compute.workers": 1}
    settings |= {"hyperparams.name": "", "ablation.studies.s.arms": ARMS} | more
    with ExitStack() as stack:
        opened = stack.enter_context(open_project(nest(settings), print, {"train": train}))
        store = stack.enter_context(open_store(Path(), 1, print))
        progress = stack.enter_context(closing(ProgressDisplay(print)))
        job = Job(opened.trainer, store, opened.history, opened.workers, progress, print)
        job.trains = trains
        with Stage(job, StageWriter(Path(out)), max_hours).writing() as stage:
            yield stage, opened.project.studies["s"].arms


def trainer(act=lambda call, run: None):
    """It notes each call, such as `b2` for arm b on seed 2, and lets `act` interfere."""

    def train(run):
        call = f"{run.hyperparams['name']}{run.seed}"
        with Path("calls.txt").open("a") as file:
            file.write(f"{call} ")
        (run.folder / "model.txt").write_text(call)
        act(call, run)
        run.log(1, 1.0)
        return run.seed

    return train


def calls():
    found = Path("calls.txt").read_text().split()
    Path("calls.txt").write_text("")
    return found


def states(results):
    return {
        f"{result.name}{run.seed}": run.state
        for result in results
        for run in (*result.runs, *result.unscored)
        if run.state != "finished"
    }


def out_of_memory(*victims):
    def act(call, run):
        if call.startswith(victims):
            raise MemoryError(f"CUDA out of memory: tried to allocate {run.seed + 1} GiB")

    return trainer(act)


def test_a_run_that_raises_is_tried_twice_then_fails_and_a_later_job_tries_anew(in_process):
    train = out_of_memory("b1")
    with study(train) as (stage, arms):
        results = stage.train(arms)
        assert not stage.stopped
    assert " ".join(calls()).replace("b1 ", "") == "a0 b0 c0 a1 c1 a2 b2 c2 a3 b3 c3"
    assert states(results) == {"b1": "failed"}
    cause = results[1].runs[1].note
    assert cause.startswith(CRASHED)
    assert "out of memory" in cause
    with study(train, trains=False) as (stage, arms):
        assert stage.train(arms)[1].runs[1].note == cause
        assert not stage.stopped
    assert calls() == []
    with study(train, **{"trainer.retries": 2}) as (stage, arms):
        stage.train(arms)
    assert calls() == ["b1"] * 3


def test_one_bad_arm_does_not_stop_a_study_though_it_comes_first(in_process):
    with study(out_of_memory("a")) as (stage, arms):
        assert states(stage.train(arms)) == {f"a{seed}": "failed" for seed in range(4)}


def test_a_job_stops_once_its_first_runs_have_all_failed_alike(in_process):
    with pytest.raises(RunError, match="c, seed 0: train raised MemoryError"):  # noqa: SIM117
        with study(out_of_memory("")) as (stage, arms):
            stage.train(arms)
    assert calls() == ["a0", "a0", "b0", "b0", "c0", "c0"]


def test_a_run_that_raises_leaves_the_next_a_fresh_process(here):
    """After an illegal memory access, CUDA fails in that process for ever."""

    def act(call, run):
        import builtins

        builtins.poisoned = call == "a0" or getattr(builtins, "poisoned", False)
        assert not builtins.poisoned

    with study(trainer(act), **{"seeds": 1, "trainer.retries": 0}) as (stage, arms):
        assert states(stage.train(arms)) == {"a0": "failed"}


def test_a_function_that_hangs_or_kills_its_worker_fails_alone(here):
    def act(call, run):
        if call == "a0":
            import subprocess

            child = subprocess.Popen(["sleep", "200"], start_new_session=True)
            Path("child.pid").write_text(str(child.pid))
            child.wait()
        if call == "b0":
            os.kill(os.getpid(), signal.SIGKILL)

    settings = {"seeds": 1, "trainer.timeout": 2, "trainer.retries": 0}
    with study(trainer(act), **settings) as (stage, arms):
        hung, killed, good = (result.runs[0] for result in stage.train(arms))
    assert "did not end within trainer.timeout = 2 s" in hung.note
    assert "died (SIGKILL)" in killed.note
    assert good.state == "finished"
    assert not any(map(alive, family(int(Path("child.pid").read_text()))))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_level_arms_which_another_job_can_read(number, here):
    job_id, before = os.getpid(), signal.getsignal(number)

    def act(call, run):
        if call == "a2":
            os.kill(job_id, number)
            time.sleep(200)

    train = trainer(act)
    with study(train) as (stage, arms):
        results = stage.train(arms)
        assert stage.stopped
        assert stage.job.interrupted
        assert [result.seeds for result in stage.try_out(arms, ["train"])] == [(0, 1)] * 3
    assert signal.getsignal(number) == before
    assert [result.seeds for result in results] == [(0, 1)] * 3
    assert states(results) == {"a2": "unfinished"}
    manifest = json.loads(Path("out/data/ablation/s/a/train/run.json").read_text())
    assert (manifest["seeds"], manifest["unfinished_seeds"]) == ([0, 1], [2])
    assert Path("out/models/ablation/s/c/ppo/seed_1/model.txt").read_text() == "c1"
    assert len(calls()) == 7
    with study(train, trains=False) as (stage, arms):
        assert states(stage.train(arms)) == {"a2": "unfinished"}
        assert stage.stopped
    assert calls() == []


def test_the_log_counts_equal_runs_once(in_process):
    with study(trainer()) as (stage, arms):
        stage.train([*arms, replace(arms[0], name="copy")])
    counts = re.findall(r"; (\d+) of 12 runs", Path("out/progress.log").read_text())
    assert counts == [str(done) for done in range(1, 13)]
    assert Path("out/models/ablation/s/copy/ppo/seed_3/model.txt").read_text() == "a3"


def test_a_second_ctrl_c_ends_all(in_process):
    with pytest.raises(KeyboardInterrupt), study(trainer()) as (stage, _):
        signal.raise_signal(signal.SIGINT)
        assert stage.stopped
        signal.raise_signal(signal.SIGINT)


def test_no_run_starts_that_would_end_after_max_hours(in_process, monkeypatch):
    """Each run takes an hour, by a clock that the runs move."""
    monotonic = time.monotonic
    Path("calls.txt").touch()
    monkeypatch.setattr(
        time, "monotonic", lambda: monotonic() + 1200 * Path("calls.txt").stat().st_size
    )
    with study(trainer(), max_hours=2.9) as (stage, arms):
        results = stage.train(arms)
        assert stage.stopped
    assert [result.seeds for result in results] == [(0,), (0,), ()]
    assert states(results) == {}
    assert not Path("out/data/ablation/s/c").exists()
