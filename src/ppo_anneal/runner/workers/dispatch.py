"""Keep every worker busy until all learners have finished."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Protocol

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.pool import Workers, result_of
from ppo_anneal.runner.workers.slices import Slice, Start, advance
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS

SLICE_SECONDS = 3.0  # work between two saves, and so about the most that a kill can lose


class Queue(Protocol):
    """A batch is some learners' phases that advance together."""

    def is_empty(self) -> bool: ...

    def next_batch(self) -> Sequence[Any]:
        """Empty if nothing is ready yet."""

    def context(self, batch: Sequence[Any]) -> Context: ...

    def start(self, member: Any) -> Start:
        """From where it was last saved."""

    def save(self, member: Any, piece: Slice) -> None: ...

    def fail(self, batch: Sequence[Any], error: InputError | RunError) -> None:
        """It raises, unless the others are to go on."""


class Assignment(NamedTuple):
    worker: int
    batch: Sequence[Any]


def dispatch(workers: Workers, queue: Queue, first_batch: Sequence[Any]) -> None:
    idle = list(reversed(range(workers.count)))
    running: dict[Future[Any], Assignment] = {}

    def submit(worker: int, batch: Sequence[Any], kept_as: str = "") -> None:
        starts = None if kept_as else [queue.start(member) for member in batch]
        future = workers.submit(
            worker, queue.context(batch), advance, kept_as, starts, SLICE_SECONDS
        )
        running[future] = Assignment(worker, batch)

    def assign() -> None:
        while idle and (batch := queue.next_batch()):
            submit(idle.pop(), batch)

    if first_batch:
        submit(idle.pop(), first_batch)
    assign()
    while running or not queue.is_empty():
        if not running:  # another job is training what is left
            time.sleep(POLL_SECONDS)
        done = wait(running, POLL_SECONDS, FIRST_COMPLETED).done
        workers.check()
        for future in sorted(done, key=lambda each: each.exception() is not None):
            worker, batch = running.pop(future)
            try:
                answer = result_of(future)
            except (InputError, RunError) as error:
                queue.fail(batch, error)
                idle.append(worker)
                continue
            if answer is None:  # another worker got the call, or this one was restarted
                submit(worker, batch)
                continue
            token, slices = answer
            pairs = list(zip(batch, slices, strict=True))
            # The worker gets its next call first, so that it does not wait for the saving.
            if unfinished := [member for member, piece in pairs if not piece.finished]:
                submit(worker, unfinished, kept_as=token)
            else:
                idle.append(worker)
                assign()
            for member, piece in pairs:
                queue.save(member, piece)
        assign()
