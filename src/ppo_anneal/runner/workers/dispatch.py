"""Keep every worker busy until all learners have finished."""

import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Generic, NamedTuple, Protocol, TypeVar

from ppo_anneal.ppo.run_spec import RunSpec
from ppo_anneal.runner.workers.pool import Workers, result_of
from ppo_anneal.runner.workers.slices import Progress, Work, advance
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS

SLICE_SECONDS = 3.0  # work between two saves, and so about the most that a kill can lose


class Unfinished(Protocol):
    @property
    def spec(self) -> RunSpec: ...

    def work(self) -> Work:
        """From where it was last saved."""


Learner = TypeVar("Learner", bound=Unfinished)


class Assignment(NamedTuple, Generic[Learner]):
    worker: int
    group: Sequence[Learner]
    token: str  # under which the worker keeps the group after this slice


def dispatch(
    workers: Workers, groups: Iterator[Sequence[Learner]]
) -> Iterator[tuple[Learner, Progress]]:
    """Yields each learner's slices in order. The caller saves each, so that `work` goes on from it.

    A group trains together. An empty one means that nothing is ready yet.
    """
    idle, exhausted = list(reversed(range(workers.count))), False
    running: dict[Future[list[Progress] | None], Assignment[Learner]] = {}

    def submit(worker: int, group: Sequence[Learner], kept_as: str = "") -> None:
        work, token = None if kept_as else [learner.work() for learner in group], uuid.uuid4().hex
        env = group[0].spec.environment.config
        future = workers.submit(worker, env, advance, kept_as, token, work, SLICE_SECONDS)
        running[future] = Assignment(worker, group, token)

    def assign() -> None:
        nonlocal exhausted
        while idle and (group := next(groups, None)):
            submit(idle.pop(), group)
        exhausted = exhausted or (bool(idle) and group is None)

    assign()
    while running or not exhausted:
        if not running:
            time.sleep(POLL_SECONDS)
        done = wait(running, POLL_SECONDS, FIRST_COMPLETED).done
        workers.check()
        for future in done:
            (worker, group, token), slices = running.pop(future), result_of(future)
            if slices is None:  # another worker got the call, or this one was restarted
                submit(worker, group)
                continue
            pairs = list(zip(group, slices, strict=True))
            # The worker gets its next call first, so that it does not wait for the saving.
            if left := [learner for learner, progress in pairs if not progress.finished]:
                submit(worker, left, kept_as=token)
            else:
                idle.append(worker)
                assign()
            yield from pairs
        assign()
