"""What the trainer needs from many copies of an environment."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np


class Transition(NamedTuple):
    rewards: np.ndarray  # [copies]
    terminated: np.ndarray
    truncated: np.ndarray
    reached: np.ndarray  # [copies, features]: where the step led, before any reset


class CopyFault(Exception):
    """One copy misbehaved. The caller knows which seed it belongs to."""

    def __init__(self, copy: int, what: str) -> None:
        super().__init__(what)
        self.copy = copy


class Batch(Protocol):
    """A copy whose episode ends is reset within the same step, so every transition is real."""

    observations: np.ndarray  # [copies, features]; replaced, never changed in place
    masks: np.ndarray | None  # [copies, operations, outputs]: True where legal

    def reset(self, keys: np.ndarray) -> None:
        """Start every copy on its own stream of episodes."""

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Transition:
        """Take flat actions, [copies, columns]. Copies that are not `live` may be skipped."""

    def set_attributes(self, values: Mapping[str, float]) -> None: ...

    def state(self, copy: int) -> dict[str, Any]:
        """Plain data and arrays from which `restore` continues the copy's episode."""

    def restore(self, copy: int, state: dict[str, Any]) -> bool:
        """Continue that episode exactly, or start a fresh one and return False."""

    def close(self) -> None: ...
