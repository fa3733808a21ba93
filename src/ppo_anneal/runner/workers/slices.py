"""A worker trains for a few seconds, and hands back all that is needed to go on.

It keeps the runs for the next call, but nothing relies on that. Progress, resuming, tracking and
surviving a lost cluster worker are all this one mechanism.
"""

import time
import uuid
from typing import NamedTuple

from ppo_anneal.analysis.table import Row
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.protocol import PhaseRun, Task
from ppo_anneal.runner.reads import RECORDER


class Start(NamedTuple):
    """All that it takes to start or resume one phase of one run, with no shared disk."""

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
    seconds: float  # of the worker's time


# The unfinished phase of the last slice, by the token that continues it.
_kept: dict[str, tuple[Task, PhaseRun]] = {}


def advance(token: str, start: Start | None, seconds: float) -> tuple[str, Slice] | None:
    """Train for about so many seconds. It returns a token that continues the run, and the slice.

    Without `start`, it goes on with the run that it kept under `token`, or returns None if it has
    lost that. The token is made here, since Dask may run a call twice, and get further.
    """
    kept = _kept.pop(token, None)
    while _kept:
        _kept.popitem()[1][1].close()
    began = time.monotonic()
    if start:
        kept = start.task, start.task.start(start.parent, start.saved)
    if kept is None:
        return None
    task, phase = kept
    next_token = uuid.uuid4().hex
    try:
        rows = task.advance(phase, seconds)
        reads, spent = RECORDER.reads(), time.monotonic() - began
        piece = Slice(
            rows, phase.blobs(), phase.finished, phase.deterministic, phase.notes, reads, spent
        )
        if not phase.finished:
            _kept[next_token] = kept
        return next_token, piece
    finally:
        if next_token not in _kept:
            phase.close()
