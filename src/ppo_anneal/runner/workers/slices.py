"""A worker trains for a few seconds, and hands back all that is needed to go on.

It keeps the runs for the next call, but nothing relies on that. Progress, resuming, tracking and
surviving a lost cluster worker are all this one mechanism.
"""

import time
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.trainers.protocol import Blobs, PhaseRun, Row, Task


class Start(NamedTuple):
    """All that it takes to start or resume one phase of one learner, with no shared disk."""

    task: Task
    parent: Blobs
    saved: Blobs


class Slice(NamedTuple):
    rows: list[Row]
    blobs: Blobs
    finished: bool
    deterministic: bool
    notes: list[str]
    reads: dict[str, str]
    seconds: float  # its share of the worker's time


# The unfinished runs of the last slice, by the token that continues it.
_kept: dict[str, tuple[Task, list[PhaseRun]]] = {}


def advance(
    token: str, starts: Sequence[Start] | None, seconds: float
) -> tuple[str, list[Slice]] | None:
    """One slice for each learner that is not finished, and the token that continues them.

    Without `starts`, it goes on with those that it kept under `token`, or returns None if it has
    lost them. The token is made here, since Dask may run a call twice, and get further.
    """
    task, runs = _kept.pop(token, (None, []))
    while _kept:
        for abandoned in _kept.popitem()[1][1]:
            abandoned.close()
    began = time.monotonic()
    try:
        for task, parent, saved in starts or ():
            runs.append(task.start(parent, saved))
        if task is None:
            return None
        rows = task.advance(runs, seconds)
        reads, spent = RECORDER.reads(), (time.monotonic() - began) / len(runs)
        slices = [
            Slice(new, run.blobs(), run.finished, run.deterministic, run.notes, reads, spent)
            for run, new in zip(runs, rows, strict=True)
        ]
        next_token = uuid.uuid4().hex
        _kept[next_token] = (task, [run for run in runs if not run.finished])
        runs = [run for run in runs if run.finished]
        return next_token, slices
    finally:
        for run in runs:
            run.close()
