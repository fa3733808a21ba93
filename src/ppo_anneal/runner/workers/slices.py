"""A worker trains for a few seconds, and hands back all that is needed to go on.

It keeps the trainers for the next call, but nothing relies on that. Progress, resuming, tracking
and surviving a lost cluster worker are all this one mechanism.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ppo_anneal.errors import InputError
from ppo_anneal.ppo.phases.on_policy import OnPolicyPhase, step_together
from ppo_anneal.ppo.phases.start import compile_kernels, start
from ppo_anneal.ppo.run_spec import Blobs, Row, RunSpec
from ppo_anneal.runner.digests import result_code_digest


class Work(NamedTuple):
    """All that it takes to start one learner, with no shared disk."""

    spec: RunSpec
    parent: Blobs
    saved: Blobs
    code: str  # the digest of the sender's result code, which the worker's must equal


class Progress(NamedTuple):
    rows: list[Row]
    blobs: Blobs
    finished: bool
    deterministic: bool
    notes: list[str]


_kept: dict[str, list[Any]] = {}  # the trainers of the last slice, by the token that continues it
_one_at_a_time = threading.Lock()  # thread settings are the process's, and Dask may use threads


def advance(
    token: str, next_token: str, work: Sequence[Work] | None, seconds: float
) -> list[Progress] | None:
    """One slice for each learner that is not finished. Without `work`, it goes on with those that
    it kept under `token`, or returns None if it has lost them."""
    with _one_at_a_time, ExitStack() as unfinished:
        trainers = _kept.pop(token, [])
        for stale in _kept.pop(next(iter(_kept), ""), ()):
            stale.close()
        if not trainers and work is None:
            return None
        unfinished.callback(lambda: [trainer.close() for trainer in trainers])
        for spec, parent, saved, code in work or ():
            _prepare(spec, code)
            with single_threaded(spec.backend):
                trainers.append(start(spec, parent, saved))
        with single_threaded(trainers[0].spec.backend):
            rows = _train(trainers, time.monotonic() + seconds)
        progress = [
            Progress(new, trainer.blobs(), trainer.finished, trainer.deterministic, trainer.notes)
            for trainer, new in zip(trainers, rows, strict=True)
        ]
        _kept[next_token] = [trainer for trainer in trainers if not trainer.finished]
        trainers[:] = [trainer for trainer in trainers if trainer.finished]
        return progress


def _prepare(spec: RunSpec, code: str) -> None:
    if code != result_code_digest():
        raise InputError(
            "a worker has other code than this stage: install the same ppo-anneal, torch, numba,"
            " numpy and gymnasium for it, and restart it"
        )
    if spec.backend == "compiled":
        compile_kernels()


def _train(trainers: list[Any], deadline: float) -> list[list[Row]]:
    rows: dict[Any, list[Row]] = {trainer: [] for trainer in trainers}
    while running := [trainer for trainer in trainers if not trainer.finished]:
        together = isinstance(running[0], OnPolicyPhase)
        each = step_together(running) if together else [trainer.step() for trainer in running]
        for trainer, new in zip(running, each, strict=True):
            rows[trainer] += new
        if time.monotonic() >= deadline:
            break
    return list(rows.values())


_thread_pools = cache(ThreadpoolController)


@contextmanager
def single_threaded(backend: str) -> Iterator[None]:
    """One thread, so that sums have one order. Overflow shows as divergence, not as a warning."""
    with ExitStack() as stack:
        stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        stack.enter_context(np.errstate(all="ignore"))
        if backend == "torch":
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_flush_denormal, False)
            torch.set_num_threads(1)
            torch.set_flush_denormal(True)  # they gather in Adam's moments, and are slow
        yield
