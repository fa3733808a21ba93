"""What it takes to play an episode again.

A copy is restored by replaying from its seed, since simulators such as Box2D and MuJoCo do not
survive pickling.
"""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_STEPS = 10_000  # past this length the actions are dropped, to keep memory flat


@dataclass(slots=True)
class ReplayLog:
    episode: int
    attributes: list[tuple[int, dict[str, float]]]  # (from this step on, a curriculum's values)
    actions: array | None = field(default_factory=lambda: array("f"))  # flat rows, end to end
    steps: int = 0
    earned: float = 0.0

    def add_step(self, action: list[float], reward: float) -> None:
        self.earned += reward
        if self.actions is not None:
            self.actions.fromlist(action)
            self.steps += 1
            if self.steps > MAX_STEPS:
                self.actions = None

    def add_attributes(self, values: Mapping[str, float]) -> None:
        if self.actions is not None and values:
            self.attributes.append((self.steps, dict(values)))

    def plain(self) -> dict[str, Any]:
        return {
            "episode": self.episode,
            "attributes": list(self.attributes),
            "actions": None if self.actions is None else np.array(self.actions, np.float32),
            "earned": self.earned,
        }
