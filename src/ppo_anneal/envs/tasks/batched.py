"""Episodes, time limits and resets for tasks whose physics is written over arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ppo_anneal.envs.batch import Transition
from ppo_anneal.settings.streams import scramble


class BatchedTask(ABC):
    START: ClassVar[tuple[tuple[float, float], ...]]  # each variable's range after a reset
    ATTRIBUTES: ClassVar[tuple[str, ...]] = ()  # Gymnasium's attributes that a curriculum can move

    @abstractmethod
    def advance(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """From state [variables, copies] and action [copies] to next state, reward, terminated."""

    def observe(self, state: np.ndarray) -> np.ndarray:
        """[features, copies]"""
        return state

    def __init__(self, time_limit: int | None) -> None:
        self.time_limit = time_limit or np.inf
        self.masks: np.ndarray | None = None
        self._low, high = np.array(self.START).T[:, :, None]
        self._span = high - self._low

    def reset(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._episodes = np.zeros(len(keys), np.int64)
        self._steps = np.zeros(len(keys), np.int64)
        self.variables = self._starts(slice(None))
        self.observations = self._observations()

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Transition:
        self.variables, rewards, terminated = self.advance(self.variables, actions[:, 0])
        self._steps += 1
        truncated = self._steps >= self.time_limit
        self.observations = reached = self._observations()
        ended = (terminated | truncated).nonzero()[0]
        if len(ended):
            self._episodes[ended] += 1
            self._steps[ended] = 0
            self.variables[:, ended] = self._starts(ended)
            self.observations = self._observations()
        return Transition(rewards, terminated, truncated, reached)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        vars(self).update(values)

    def state(self, copy: int) -> dict[str, Any]:
        return {
            "variables": self.variables[:, copy].tolist(),
            "episode": int(self._episodes[copy]),
            "steps": int(self._steps[copy]),
        }

    def restore(self, copy: int, state: dict[str, Any]) -> bool:
        self.variables[:, copy] = state["variables"]
        self._episodes[copy], self._steps[copy] = state["episode"], state["steps"]
        self.observations = self._observations()
        return True

    def close(self) -> None:  # noqa: B027
        """Arrays need no closing."""

    def _observations(self) -> np.ndarray:
        return self.observe(self.variables).T.astype(np.float32, order="C")

    def _starts(self, copies: Any) -> np.ndarray:
        count = len(self.START)
        counters = self._episodes[copies] * count + np.arange(count)[:, None]
        return self._low + self._span * (scramble(self._keys[copies], counters) / 2.0**64)
