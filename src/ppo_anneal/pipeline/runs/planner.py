"""Group learners into populations that fit the cache, the memory and the workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ppo_anneal.envs.interface import Interface
from ppo_anneal.settings.run import Run

LARGEST_POPULATION = {"cpu": 32, "cuda": 512}  # on a CPU, more learners are no faster each
POPULATION_BYTES = {"cpu": 400e6, "cuda": 4e9}
WORKER_BYTES = 400e6  # Python, torch and Gymnasium


@dataclass
class Learner:
    key: str  # equal for learners that must have equal results, which are then computed once
    run: Run
    seed: int
    updates_done: int = 0


def learner_bytes(run: Run, interface: Interface, recorded_steps: int = 0) -> float:
    """A generous estimate of the memory that one learner needs, without its environments."""
    network, features, outputs = run.network, interface.features, interface.heads.outputs
    lstm, cores = network.lstm or 0, 1 if network.shared else 2
    widths = [lstm or features, *network.hidden]
    weights = cores * (
        4 * lstm * (features + lstm) + sum(a * b for a, b in pairwise([*widths, outputs]))
    )
    minibatch = min(run.ppo.minibatch_size, run.steps_per_update)
    minibatch = max(minibatch, run.pretrain.batch_size if recorded_steps else 0)
    floats = (
        12 * weights  # gradients, Adam's moments, the last good copy and a snapshot
        + run.steps_per_update * (4 * features + 12 * outputs + 60 + 2 * run.ppo.epochs)
        + (run.steps_per_update + recorded_steps) / run.chunk_steps * 4 * lstm * cores
        + minibatch * cores * 3 * (sum(widths) + 10 * lstm)
        + recorded_steps * 16
    )
    return 4 * floats


def plan(
    learners: Sequence[Learner], workers: int, device: str, size_of: Callable[[Run], float]
) -> list[list[Learner]]:
    """Equal shares of each shape, so that workers finish together. Larger shares come first."""
    kind = "cpu" if device == "cpu" else "cuda"
    alike: dict[tuple[str, int], list[Learner]] = {}
    keys = {id(learner.run): learner.run for learner in learners}
    shapes = {identity: run.population_key() for identity, run in keys.items()}
    for learner in learners:
        alike.setdefault((shapes[id(learner.run)], learner.updates_done), []).append(learner)
    populations = []
    for group in alike.values():
        fitting = int(POPULATION_BYTES[kind] // size_of(group[0].run))
        largest = max(1, min(LARGEST_POPULATION[kind], fitting))
        populations += split(group, workers * math.ceil(len(group) / largest / workers))
    return sorted(populations, key=len, reverse=True)


def split(learners: list[Learner], parts: int) -> list[list[Learner]]:
    edges = sorted({len(learners) * part // parts for part in range(parts + 1)})
    return [learners[start:stop] for start, stop in pairwise(edges)]
