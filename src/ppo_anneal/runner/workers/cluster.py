"""Workers on a Dask cluster. If one is lost, Dask runs its call on another.

Each Dask worker hands its calls to a process of ours, which lasts for one job. So a job imports
today's code, and its environments may start processes, hang or crash.
"""

import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ppo_anneal.errors import InputError, RunError, without_credentials
from ppo_anneal.runner.input_names import current_digest, in_words, is_installed
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.local import Process
from ppo_anneal.runner.workers.pool import Call, Workers
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS

PATIENCE_SECONDS = 120  # how long to wait for a cluster that has no worker


class Origin(NamedTuple):
    """Where a job runs. A worker that shares its disk works there too."""

    job: str
    folder: Path
    path: list[str]  # the entries of sys.path that are the user's


class ClusterWorkers(Workers):
    def __init__(self, address: str, package: Path, gpus: Sequence[int] | None) -> None:
        from distributed import Client

        self.package = user_envs.pack(package)
        path = [str(Path(entry).absolute()) for entry in sys.path]
        self._origin = Origin(
            uuid.uuid4().hex, Path.cwd(), [p for p in path if not is_installed(p)]
        )
        self._where = f"the Dask scheduler at {without_credentials(address)}"
        logging.getLogger("distributed").setLevel(logging.ERROR)
        scheme, _, rest = address.partition("://")
        try:
            self._client = Client(f"{scheme.lower()}://{rest}", timeout=10, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError):
            problem = f"cannot reach {self._where}"
            if scheme.lower() == "tls":
                problem += ": for tls://, Dask's configuration must name the certificates"
            raise RunError(problem) from None
        self._last_seen = self._last_asked = time.monotonic()
        while not (names := sorted(self._client.nthreads())):
            self.check()
            time.sleep(0.5)
        self._gpu_of = _share_out(gpus, names) if gpus else {}
        self._names = names = list(self._gpu_of) or names
        self._executors = [
            self._client.get_executor(workers=[name], allow_other_workers=True, pure=False)
            for name in names
        ]
        self.count = len(names)

    def submit(
        self, worker: int, context: Context, function: Callable[..., Any], *args: Any
    ) -> Future[Any]:
        return super().submit(
            worker, context, _checked, context.reads, context.recheck, function, *args
        )

    def send(self, worker: int, call: Call) -> Future[Any]:
        gpu = self._gpu_of.get(self._names[worker])
        return self._executors[worker].submit(_hand_on, self._origin, call, self._gpu_of, gpu)

    def check(self) -> None:
        if self._client.status != "running":
            raise RunError(f"lost {self._where}")
        if time.monotonic() - self._last_asked > 2:
            self._last_asked = time.monotonic()
            if self._client.nthreads():
                self._last_seen = self._last_asked
        if self._last_asked - self._last_seen > PATIENCE_SECONDS:
            raise RunError(f"{self._where} has had no worker for {PATIENCE_SECONDS} seconds")

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError, TimeoutError):
                self._client.run(_end_job, self._origin.job, on_error="ignore")
        self._client.close()


def _share_out(gpus: Sequence[int], addresses: Sequence[str]) -> dict[str, int]:
    """Give each machine's workers one entry each. Any workers beyond those get no work."""
    unused: dict[str, list[int]] = {}
    gpu_of = {}
    for address in addresses:
        if left := unused.setdefault(address.rpartition(":")[0], list(gpus)):
            gpu_of[address] = left.pop(0)
    return gpu_of


# On a Dask worker: the process that serves the latest job, and that job's id.
_processes: dict[str, Process] = {}
_one_at_a_time = threading.Lock()


def _hand_on(origin: Origin, call: Call, gpu_of: Mapping[str, int], gpu: int | None) -> Any:
    """Have our process make the call, on this Dask worker's GPU, or else on the lost worker's."""
    import distributed

    gpu = gpu_of.get(distributed.get_worker().address, gpu)
    with _one_at_a_time:
        for job, process in list(_processes.items()):
            if job != origin.job or process.identity != call.identity:
                _end_job(job)
        if origin.job not in _processes:
            folder = origin.folder if origin.folder.is_dir() else None
            path = [*origin.path, *sys.path]
            _processes[origin.job] = Process(call.identity, path, gpu, folder)
        process = _processes[origin.job]
        try:
            future = process.submit(call, distributed.print)
            while not wait([future], POLL_SECONDS).done:
                process.check()
            return future.result()
        except BaseException:
            _end_job(origin.job)
            raise


def _end_job(job: str) -> None:
    if process := _processes.pop(job, None):
        process.close()


_found_alike: set[str] = set()  # in our process there: the checks that it has passed


def _checked(
    reads: Mapping[str, str],
    recheck: Callable[[], None] | None,
    function: Callable[..., Any],
    *args: Any,
) -> Any:
    """Refuse to work with other code or data than the job's probe found."""
    if repr(recheck) not in _found_alike:
        with RECORDER.paused():
            differing = [name for name, value in reads.items() if current_digest(name) != value]
        if differing:
            raise InputError(
                f"a Dask worker differs from this machine in {', '.join(map(in_words, differing))}."
                " Give it the same. If that shapes no result, add it to `files`, after a `!`"
            )
        if recheck:
            recheck()
        _found_alike.add(repr(recheck))
    return function(*args)
