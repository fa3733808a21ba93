"""Workers on this machine. Each leads a process group, which ends whole when the job does."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ppo_anneal.errors import RunError
from ppo_anneal.runner.machine import gpu_variables
from ppo_anneal.runner.workers.activity import Activity
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.main_loop import ACTIVITY_FILE, READY
from ppo_anneal.runner.workers.pool import Call, Workers
from ppo_anneal.runner.workers.watchdog import Watchdog

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # or a set of strings has another order in each worker
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # glibc keeps freed tensors in its heap. Mapping them anew costs page faults at every step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
START = (
    "import gc, json, sys; gc.set_threshold(100_000); sys.path[:] = json.loads(sys.argv[1]);"
    " from ppo_anneal.runner.workers.main_loop import serve; serve(sys.argv[2])"
)
# The pipe closes however the job dies. A shell does the killing, since an environment that blocks
# in C may never let the worker's Python run again.
GUARD = 'read _; kill -s KILL -- "-$0"; rm -rf -- "$1"'


class Process:
    """One worker process, and the thread that talks to it."""

    def __init__(
        self, identity: str, path: Sequence[str], gpu: int | None, folder: Path | None = None
    ) -> None:
        """It serves calls of that `identity`, imports from `path`, and works in `folder`."""
        variables = os.environ | ENVIRONMENT | gpu_variables(gpu)
        self.identity, self._is_ready = identity, False
        self._scratch = tempfile.mkdtemp(prefix="ppo-anneal-")  # for all its temporary files
        self._activity = Activity()
        self._activity.share(Path(self._scratch, ACTIVITY_FILE))
        self.process = subprocess.Popen(
            [sys.executable, "-c", START, json.dumps(list(map(str, path))), self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            cwd=folder,
            start_new_session=True,
        )
        self._guard = None
        if os.name == "posix":
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", GUARD, str(self.process.pid), self._scratch],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.thread = ThreadPoolExecutor(1)
        self.watchdog: Watchdog | None = None
        self._timed_out: RunError | None = None

    def submit(self, call: Call, say: Callable[[str], None]) -> Future[Any]:
        self.watchdog = Watchdog(self._activity, call.about, say)
        return self.thread.submit(self._call, call)

    def check(self) -> None:
        if self.process.poll() is not None:
            self.kill()  # its own children may hold the pipe open
        elif self.watchdog:
            try:
                self.watchdog.check()
            except RunError as error:  # it becomes the error of the call that hangs
                self._timed_out, self.identity = error, ""
                # A child may have left the process group. It goes last, or the run would go on.
                children = psutil.Process(self.process.pid).children(recursive=True)
                self.kill()
                for child in children:
                    with suppress(psutil.Error):
                        child.kill()

    def _call(self, call: Call) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(call, self.process.stdin)
            self.process.stdin.flush()
            while not self._is_ready and (line := self.process.stdout.readline()):
                self._is_ready = line.endswith(READY)
            result, error, trace = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self.process.wait()
            if self._timed_out:
                raise self._timed_out from None
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            raise RunError(
                f"a worker process died ({cause}). SIGKILL usually means that memory ran out, and"
                " SIGSEGV a crash in compiled code, such as a simulator's"
            ) from None
        if isinstance(error, RunError):
            self.identity = ""  # it serves no more, since a CUDA error would fail every later run
        if error:
            raise error from RuntimeError(f"in the worker:\n{trace}")
        return result

    def kill(self) -> None:
        if self._guard and self._guard.returncode is None:
            self._guard.communicate()
        self.process.kill()

    def close(self) -> None:
        self.kill()
        self.thread.shutdown()
        with suppress(OSError):
            self.process.communicate()
        self.watchdog = None
        self._activity.cells.release()  # Windows cannot delete a file that is mapped
        shutil.rmtree(self._scratch, ignore_errors=True)


class LocalWorkers(Workers):
    """A process starts when it first gets work, and again when its work has another context."""

    def __init__(self, package: Path, say: Callable[[str], None]) -> None:
        self.package, self._say = package, say
        self._processes: dict[int, Process] = {}

    def send(self, worker: int, call: Call) -> Future[Any]:
        process = self._processes.get(worker)
        has_died = process and process.process.poll() is not None
        if process and (has_died or not call.identity or call.identity != process.identity):
            self._processes.pop(worker).close()
        if worker not in self._processes:
            gpu = self.gpus[worker] if self.gpus else None
            self._processes[worker] = Process(call.identity, sys.path, gpu)
        return self._processes[worker].submit(call, self._say)

    def keep_for(self, context: Context) -> None:
        self._processes[0].identity = context.identity

    def check(self) -> None:
        for process in self._processes.values():
            process.check()

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()
