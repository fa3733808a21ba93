"""Keep every worker busy with a population until all have finished."""

import re
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, field

from ppo_anneal.pipeline.runs.executors import Workers
from ppo_anneal.pipeline.runs.messages import Progress, Work, advance
from ppo_anneal.pipeline.runs.planner import Learner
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
    waiting = deque(populations)
    running: dict[Future[Progress | None], Assignment] = {}

    def submit(own: Assignment, work: Work | None) -> None:
        updates = max(learner.updates_done for learner in own.learners)
        running[own.lane.submit(advance, own.token, updates, work, SLICE_SECONDS)] = own

    def assign(lane: Executor) -> None:
        if waiting:
            learners = waiting.popleft()
            submit(Assignment(lane, learners), describe(learners))

    try:
        for lane in workers.lanes:
            assign(lane)
        while running:
            done, _ = wait(running, timeout=2, return_when=FIRST_COMPLETED)
            if not done:
                workers.check()
            for future in done:
                own, progress = running.pop(future), _result(future)
                if progress is None:  # it landed on a worker that does not hold the population
                    waiting.appendleft(
                        [one for i, one in enumerate(own.learners) if i not in own.finished]
                    )
                    assign(own.lane)
                    continue
                own.finished |= progress.finished
                for learner in own.learners:
                    learner.updates_done = progress.updates_done
                if len(own.finished) < len(own.learners):
                    submit(own, None)
                else:
                    assign(own.lane)
                yield own.learners, progress
    except BrokenExecutor as error:
        codes = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
        cause = codes[1] if codes else str(error)
        raise RunError(
            f"a worker process died ({cause}). SIGKILL usually means that memory ran out, and"
            " SIGSEGV a crash in the environment. Run the same command again to resume."
        ) from None


def _result(future: Future[Progress | None]) -> Progress | None:
    try:
        return future.result()
    except (InputError, RunError, BrokenExecutor):
        raise
    except Exception as error:
        raise RunError(f"a worker failed: {type(error).__name__}: {error}") from error
