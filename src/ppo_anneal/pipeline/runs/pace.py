"""Keep a population of slow environments small enough to be saved every few seconds."""

import time
from contextlib import closing, suppress

import numpy as np

from ppo_anneal.envs.batch import CopyFault
from ppo_anneal.envs.making import is_batched
from ppo_anneal.learning.acting import choose
from ppo_anneal.learning.environments import Environments
from ppo_anneal.learning.population import Population
from ppo_anneal.settings.errors import RunError

PROBE_STEPS = 5
AIM_SECONDS, LIMIT_SECONDS = 4.0, 6.0  # of stepping environments, per update


def largest_population(population: Population) -> int:
    """Timing may decide this, because a learner's results do not depend on its neighbours."""
    run = population.shape
    if len(population) == 1 or is_batched(run.env):
        return len(population)
    probe = Environments(Population([run], [0], population.spec), "probe", 1, progress=0.0)
    durations, outputs = [], np.zeros((1, probe.heads.outputs), np.float32)
    with closing(probe.batch), suppress(RunError, CopyFault):  # training will name the fault
        probe.reset()
        for _ in range(PROBE_STEPS):
            actions, _ = choose(probe.heads, outputs, probe.batch.masks, None)
            began = time.perf_counter()
            probe.batch.step(actions)
            durations.append(time.perf_counter() - began)
    seconds = min(durations, default=0) * run.steps_per_update
    if seconds * len(population) <= LIMIT_SECONDS:
        return len(population)
    return max(1, int(AIM_SECONDS / seconds))
