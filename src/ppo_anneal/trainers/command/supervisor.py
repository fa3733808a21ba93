"""Run a command so that no process which it starts outlives it, or the worker that asked for it.

A launcher such as torchrun starts sessions of its own, which leave the worker's process group. So
this file runs as a process between the two, and ends all that descend from it.
"""

import ctypes
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36  # on Linux: orphans become our children, where we can find them
POLL_SECONDS = 0.02


def run_supervised(
    arguments: Sequence[str], variables: Mapping[str, str], output: Path, timeout: float | None
) -> int | None:
    """Return the command's exit code, or None if it was ended after `timeout` seconds."""
    request = json.dumps([arguments, variables, timeout])
    with (
        output.open("wb") as file,
        subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,  # it closes however we die
            stdout=subprocess.PIPE,
            stderr=file,
            start_new_session=True,
            text=True,
        ) as supervisor,
    ):
        assert supervisor.stdin and supervisor.stdout
        print(request, file=supervisor.stdin, flush=True)
        answer = supervisor.stdout.read()
    return json.loads(answer) if answer else supervisor.returncode


def _supervise() -> None:
    arguments, variables, timeout = json.loads(sys.stdin.readline())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # For a bare `python`, Windows would find the base interpreter and not the environment's.
    arguments[0] = shutil.which(arguments[0]) or arguments[0]
    try:
        command = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            env=os.environ | variables,
            start_new_session=True,
        )
    except OSError as error:
        sys.exit(f"{arguments[0]} cannot be started: {error.strerror}")
    worker_died = threading.Event()

    def watch_worker() -> None:
        os.read(sys.stdin.fileno(), 1)
        worker_died.set()

    threading.Thread(target=watch_worker, daemon=True).start()
    # It is not waited for yet. Until it is, its id can pass to no other process or group.
    deadline, timed_out = time.monotonic() + (timeout or math.inf), False
    while _is_running(command.pid) and not worker_died.wait(POLL_SECONDS):
        if timed_out := time.monotonic() > deadline:
            break
    while _kill_descendants():  # one may have started another meanwhile
        pass
    if os.name == "posix":  # for the orphans in its session, where we cannot adopt them
        with suppress(OSError):
            os.killpg(command.pid, signal.SIGKILL)
    code = command.wait()
    if not worker_died.is_set():
        print(json.dumps(None if timed_out else code))


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _kill_descendants() -> bool:
    """Return whether it has ended any."""
    killed = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _is_running(process.pid):
                process.kill()
                killed.append(process)
    return bool(killed)


if __name__ == "__main__":
    _supervise()
