"""Keep every worker busy with a population until all have finished."""

import math
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, field

from ppo_anneal.pipeline.runs.executors import Workers
from ppo_anneal.pipeline.runs.messages import Declined, Progress, Work, advance
from ppo_anneal.pipeline.runs.planner import Learner, split
from ppo_anneal.settings.errors import InputError, RunError

SLICE_SECONDS = 3.0  # work between two saves, and so about the most that a kill can lose


@dataclass
class Assignment:
    lane: Executor
    learners: list[Learner]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    finished: set[int] = field(default_factory=set)


def dispatch(
    workers: Workers, populations: list[list[Learner]], describe: Callable[[list[Learner]], Work]
) -> Iterator[tuple[list[Learner], Progress]]:
    """Yields each slice of work. The caller saves it, so that `describe` can go on from there."""
    waiting, idle = deque(populations), deque(workers.lanes)
    running: dict[Future[Progress | Declined], Assignment] = {}

    def submit(own: Assignment, work: Work | None) -> None:
        updates = own.learners[0].updates_done
        running[own.lane.submit(advance, own.token, updates, work, SLICE_SECONDS)] = own

    def assign() -> None:
        while waiting and idle:
            learners = waiting.popleft()
            submit(Assignment(idle.popleft(), learners), describe(learners))

    try:
        assign()
        while running:
            done, _ = wait(running, timeout=2, return_when=FIRST_COMPLETED)
            if not done:
                workers.check()
            for future in done:
                own, result = running.pop(future), _result(future)
                if isinstance(result, Declined):
                    left = [one for i, one in enumerate(own.learners) if i not in own.finished]
                    waiting.extendleft(
                        split(left, math.ceil(len(left) / (result.largest or len(left))))
                    )
                    idle.append(own.lane)
                    assign()
                    continue
                own.finished |= result.finished
                for learner in own.learners:
                    learner.updates_done = result.updates_done
                if len(own.finished) < len(own.learners):
                    submit(own, None)  # before saving, so that the worker does not wait for that
                else:
                    idle.append(own.lane)
                    assign()
                yield own.learners, result
    except BrokenExecutor as error:
        codes = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
        cause = codes[1] if codes else str(error)
        raise RunError(
            f"a worker process died ({cause}). SIGKILL usually means that memory ran out, and"
            " SIGSEGV a crash in the environment. Run the same command again to resume."
        ) from None


def _result(future: Future[Progress | Declined]) -> Progress | Declined:
    try:
        return future.result()
    except (InputError, RunError, BrokenExecutor):
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"a worker failed: {type(error).__name__}: {error}") from error
