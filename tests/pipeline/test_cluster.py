import os
import signal
from contextlib import ExitStack

import pytest
from projects import (
    PAUSING_SETTINGS,
    TINY,
    add_pausing_env,
    background,
    family,
    free_port,
    listening,
    outputs,
    wait_for,
    write_params,
)

import ppo_anneal

LOCAL_ONLY = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(
    cli, here, monkeypatch, processes
):
    add_pausing_env(here)
    write_params(here, PAUSING_SETTINGS | {"seeds": 3})
    elsewhere, flag, port = here / "elsewhere", here / "paused", free_port()
    elsewhere.mkdir()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(
            background(elsewhere, "dask", "scheduler", "--port", str(port), *LOCAL_ONLY)
        )
        wait_for(lambda: listening(port))
        command = ("dask", "worker", address, "--nthreads", "1", "--no-nanny", *LOCAL_ONLY)
        # Either may get the first run, and one that starts late may get none.
        workers = [
            stack.enter_context(background(elsewhere, *command, PAUSE=str(flag))) for _ in range(2)
        ]
        wait_for(lambda: all("Registered to" in own.log.read_text() for own in workers))
        train = ("ppo-anneal", "train", "--no-tracking", "--out", "cluster")
        job = stack.enter_context(background(here, *train, "-S", f"compute.scheduler={address}"))
        wait_for(lambda: (flag.exists() and flag.read_text()) or job.poll() is not None)
        assert job.poll() is None, job.log.read_text()
        paused = int(flag.read_text())
        (doomed,) = (own for own in workers if paused in [each.pid for each in family(own.pid)])
        os.kill(doomed.pid, signal.SIGKILL)
        assert job.wait(120) == 0, job.log.read_text()
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    cli("train --no-tracking --out local")
    assert outputs("cluster") == outputs("local")


ECHO = """
import os, gymnasium, toy_envs

class Echo(toy_envs.Counter):
    def step(self, action):
        self.reward = {price} * float(os.environ.get("RATE", 1))
        return super().step(action)

def train(run):
    run.log(1, {price} * run.at(1)["rate"])

def make_vector(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Echo] * num_envs)

gymnasium.registry.pop("Echo-v0", None)
gymnasium.register("Echo-v0", "echo:Echo", vector_entry_point="echo:make_vector")
"""


def test_workers_train_the_code_and_data_that_the_key_says_or_refuse(
    here, monkeypatch, tmp_path_factory
):
    elsewhere, port, temporary = here / "elsewhere", free_port(), tmp_path_factory.mktemp("tmp")
    elsewhere.mkdir()
    address = f"tcp://127.0.0.1:{port}"
    settings = TINY | {"seeds": 1, "compute.scheduler": address}

    def earned(**more):
        return set(ppo_anneal.train("echo:Echo-v0", settings | more).episodes["return"])

    with ExitStack() as stack:
        stack.enter_context(
            background(elsewhere, "dask", "scheduler", "--port", str(port), *LOCAL_ONLY)
        )
        wait_for(lambda: listening(port))
        command = ("dask", "worker", address, "--nthreads", "1", *LOCAL_ONLY)
        stack.enter_context(background(elsewhere, *command, TMPDIR=str(temporary)))
        (here / "echo.py").write_text(ECHO.format(price=1))
        assert earned() == {3}
        (here / "echo.py").write_text(ECHO.format(price=5))
        assert earned(**{"env.vector": True}) == {15}  # a Dask worker itself can have no children

        own = {"seeds": 1, "compute.scheduler": address, "hyperparams.rate": 1}
        result = ppo_anneal.compare(
            trainer="echo:train", arms={"a": {"schedule.rate_final": 2}}, settings=own
        )
        assert result.scores.final_return.tolist() == [10]

        monkeypatch.setenv("RATE", "2")
        with pytest.raises(ppo_anneal.InputError, match="other steps on a Dask worker"):
            earned()
        assert not list(temporary.glob("ppo-anneal-*"))  # no job has left its copy of user_envs


def test_each_dask_worker_gets_its_own_gpu_and_one_beyond_them_gets_no_work(here, monkeypatch):
    def train(run):
        (run.folder / "gpu.txt").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        return os.getpid()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(background(here, "dask", "scheduler", "--port", str(port), *LOCAL_ONLY))
        wait_for(lambda: listening(port))
        command = ("dask", "worker", address, "--nthreads", "1", "--no-nanny", *LOCAL_ONLY)
        workers = [stack.enter_context(background(here, *command)) for _ in range(3)]
        wait_for(lambda: all("Registered to" in own.log.read_text() for own in workers))
        settings = {"seeds": 4, "compute.scheduler": address, "compute.gpus": [3, 1]}
        result = ppo_anneal.compare(trainer=train, arms={"a": {}}, settings=settings, out="a")
    gpus = [path.read_text() for path in sorted(here.glob("a/models/**/gpu.txt"))]
    pairs = set(zip(result.scores.evaluation_return, gpus, strict=True))  # of process and GPU
    assert sorted(gpu for _, gpu in pairs) == ["1", "3"]
