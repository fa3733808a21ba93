"""Workers, local or on a Dask cluster, as a list of executors with one process behind each."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import loky
import psutil

from ppo_anneal.pipeline.runs.orphans import when_orphaned
from ppo_anneal.pipeline.runs.startup import collect_garbage_rarely
from ppo_anneal.settings.errors import RunError, install_hint, without_credentials

CLUSTER_PATIENCE = 120  # seconds to wait for a cluster that has no worker
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # loky would take a second, larger population for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


def _start_worker(stage: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage decides what Ctrl-C means
    collect_garbage_rarely()
    when_orphaned(psutil.Process(), stage, lambda: os._exit(1))


class Workers:
    def __init__(self, lanes: list[Executor], check: Callable[[], None] = lambda: None) -> None:
        self.lanes = lanes
        self.check = check  # raises if waiting longer is useless


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    """A process starts when its executor first gets work."""
    lanes = [
        loky.ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
        )
        for _ in range(count)
    ]
    try:
        yield Workers(lanes)
    finally:
        for lane in lanes:
            lane.shutdown(kill_workers=True)


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """Each executor prefers one worker. If that one is lost, Dask runs its task on another."""
    try:
        from distributed import Client
    except ImportError:
        raise RunError(f"compute.scheduler needs Dask: {install_hint('cluster')}") from None
    where = f"the Dask scheduler at {without_credentials(address)}"
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except OSError:
        raise RunError(f"cannot reach {where}") from None
    last_seen = time.monotonic()

    def check() -> None:
        nonlocal last_seen
        if client.status != "running":
            raise RunError(f"lost {where}")
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > CLUSTER_PATIENCE:
            raise RunError(f"{where} has had no worker for {CLUSTER_PATIENCE} seconds")

    with client:
        while not (names := sorted(client.nthreads())):
            check()
            time.sleep(0.5)
        yield Workers(
            [
                client.get_executor(workers=[name], allow_other_workers=True, pure=False)
                for name in names
            ],
            check,
        )
