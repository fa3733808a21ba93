"""Every learner's copies of the environment, with faults traced to a seed and a step."""

from typing import Any

import numpy as np

from ppo_anneal.envs.batch import CopyFault, Transition
from ppo_anneal.envs.making import make_batch
from ppo_anneal.learning.acting import choose
from ppo_anneal.learning.population import Population
from ppo_anneal.settings.errors import RunError
from ppo_anneal.settings.streams import environment_keys


class Environments:
    """Arrays are [learners × copies, ...], a learner's copies side by side."""

    def __init__(self, population: Population, purpose: str, copies: int, progress: float) -> None:
        self.population, self.purpose, self.copies = population, purpose, copies
        self.heads = population.interface.heads
        self.steps = 0  # taken by each learner
        self.live = np.ones(len(population) * copies, bool)
        self.batch = make_batch(
            population.shape.env, population.spec, population.interface, len(self.live)
        )
        self.follow_curriculum(progress)

    @property
    def observations(self) -> np.ndarray:
        """[learners, copies, features]"""
        return self.batch.observations.reshape(len(self.population), self.copies, -1)

    def follow_curriculum(self, progress: float) -> dict[str, float]:
        values = self.population.shape.env.attributes_at(progress)
        self.batch.set_attributes(values)
        return values

    def reset(self, position: int = 0) -> None:
        seeds = self.population.seeds
        keys = [environment_keys(seed, self.purpose, self.copies, position) for seed in seeds]
        try:
            self.batch.reset(np.concatenate(keys))
            self._require_finite("observation", self.batch.observations)
        except CopyFault as fault:
            raise self._blame(fault) from fault

    def play(
        self, outputs: np.ndarray, draws: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, Transition]:
        """Choose and take one action in every copy."""
        self.steps += self.copies
        try:
            actions, legal = choose(self.heads, outputs, self.batch.masks, draws)
            transition = self.batch.step(actions, self.live)
            self._require_finite("reward", transition.rewards)
            self._require_finite("observation", transition.reached)
            if self.batch.observations is not transition.reached:
                self._require_finite("observation", self.batch.observations)
        except CopyFault as fault:
            raise self._blame(fault) from fault
        return actions, legal, transition

    def state(self, learner: int) -> list[dict[str, Any]]:
        return [self.batch.state(learner * self.copies + copy) for copy in range(self.copies)]

    def restore(self, learner: int, states: list[dict[str, Any]]) -> np.ndarray:
        """Which of the learner's copies could be restored exactly."""
        first = learner * self.copies
        try:
            return np.array([self.batch.restore(first + i, own) for i, own in enumerate(states)])
        except CopyFault as fault:
            raise self._blame(fault) from fault

    def _require_finite(self, field: str, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            for copy, *index in np.argwhere(~np.isfinite(values)).tolist():
                if self.live[copy]:
                    where = f"{field}{index}" if index else field
                    raise CopyFault(copy, f"its {where} is {values[copy, *index]}")

    def _blame(self, fault: CopyFault) -> RunError:
        learner, copy = divmod(fault.copy, self.copies)
        return RunError(
            f"the environment {self.population.shape.env.id} failed at step {self.steps} of"
            f" {self.purpose} (seed {self.population.seeds[learner]}, copy {copy}): {fault}"
        )
