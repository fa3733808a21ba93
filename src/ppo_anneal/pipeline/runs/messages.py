"""What passes between a stage and its workers. A stage itself never imports torch."""

from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.settings.run import Step


@dataclass(frozen=True)
class Work:
    """All that it takes to build a population, with no shared disk."""

    step: Step
    settings: list[str]  # per learner, as JSON
    seeds: list[int]
    starts: list[tuple[str, bytes]]  # per learner: a checkpoint and what to call it; or empty
    updates_done: int
    task: bytes  # the environment's spec and the dataset, unpickled once `user_envs` is in place
    user_envs: Path | bytes  # the folder, or its archive
    package: str  # the digest of the stage's code, which the worker's must equal
    device: str
    compile: bool

    @staticmethod
    def pack(*task: object) -> bytes:
        return cloudpickle.dumps(task)


@dataclass(frozen=True)
class Progress:
    """What a few seconds of work gave, for each learner that had not finished before."""

    updates_done: int
    states: dict[int, bytes]  # a snapshot, or the final checkpoint
    rows: dict[int, list[Row]]
    finished: set[int]
    notes: list[str]


@dataclass(frozen=True)
class Declined:
    """The worker does not hold the population, or finds it too slow. Send the work again."""

    largest: int | None = None  # in parts of at most this many learners


def advance(
    token: str, updates_done: int, work: Work | None, seconds: float
) -> Progress | Declined:
    """Runs in a worker. Without `work`, it goes on with the population that it holds."""
    from ppo_anneal.pipeline.runs import worker

    return worker.advance(token, updates_done, work, seconds)
