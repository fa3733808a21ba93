"""The main loop of a local worker: calls come on standard input, and results go out."""

import os
import pickle
import sys
import traceback
from pathlib import Path

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner import workspace
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.activity import ACTIVITY
from ppo_anneal.runner.workers.pool import pickled, run_call
from ppo_anneal.runner.workers.user_imports import UserModuleFinder

READY = b"ppo-anneal is ready\n"  # what comes before this was printed as Python started
ACTIVITY_FILE = "activity"


def serve(scratch: str) -> None:
    """Answer calls until the job closes the pipe. The job has made the folder `scratch`."""
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    sys.stdout.flush()
    results.write(READY)
    # An environment may print, or read its input. Neither must touch these two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    workspace.worker_folder = Path(scratch)
    ACTIVITY.share(Path(scratch, ACTIVITY_FILE))
    sys.meta_path.insert(0, UserModuleFinder())
    RECORDER.start(Path(scratch, "reads.jsonl"))
    is_first = True
    while calls.peek(1):
        try:
            answer = pickled((run_call(pickle.load(calls), is_first), None, ""))
        except (Exception, SystemExit) as error:
            if not isinstance(error, InputError | RunError):  # the job may lack the error's class
                error = RunError(f"a worker failed: {type(error).__name__}: {error}")
            answer = pickle.dumps((None, error, traceback.format_exc()))
        results.write(answer)
        results.flush()
        is_first = False
