"""The main loop of a local worker: calls come on standard input, and results go out."""

import mmap
import os
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from ppo_anneal.envs.vec_env import ACTIVITY
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.workers.pool import run_packed


def serve(activity_file: str) -> None:
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment may print, or read its input. Neither must touch these two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with Path(activity_file).open("r+b") as file:
        ACTIVITY.cells = memoryview(mmap.mmap(file.fileno(), 16)).cast("q")
    with suppress(OSError):
        Path(activity_file).unlink()
    while calls.peek(1):
        try:
            answer = pickle.dumps((run_packed(*pickle.load(calls)), None, ""))
        except (Exception, SystemExit) as error:
            if not isinstance(error, InputError | RunError):  # the job may lack the error's class
                error = RunError(f"a worker failed: {type(error).__name__}: {error}")
            answer = pickle.dumps((None, error, traceback.format_exc()))
        results.write(answer)
        results.flush()
