import os
import signal
from contextlib import ExitStack

import pytest
from projects import (
    PAUSING_SETTINGS,
    add_pausing_env,
    background,
    free_port,
    listening,
    outputs,
    wait_for,
    write_params,
)

LOCAL_ONLY = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.mark.usefixtures("database")
def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(cli, here, monkeypatch):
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
        doomed = stack.enter_context(background(elsewhere, *command, PAUSE=str(flag)))
        survivor = stack.enter_context(background(elsewhere, *command))
        wait_for(lambda: all("Registered to" in own.log.read_text() for own in (doomed, survivor)))
        job = stack.enter_context(
            background(
                here,
                "ppo-anneal",
                "train",
                "--out",
                "cluster",
                "-S",
                f"compute.scheduler={address}",
            )
        )
        wait_for(lambda: flag.exists() or job.poll() is not None)
        assert job.poll() is None, job.log.read_text()
        os.kill(doomed.pid, signal.SIGKILL)
        assert job.wait(120) == 0, job.log.read_text()
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    cli("train --out local")
    assert outputs("cluster") == outputs("local")
