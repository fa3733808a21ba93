"""What it takes to play an episode again.

A copy is restored by replaying from its seed, since simulators such as Box2D and MuJoCo do not
survive pickling.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_STEPS = 10_000  # past this length the actions are dropped, to keep memory flat


@dataclass
class ReplayLog:
    episode: int
    attributes: list[tuple[int, dict[str, float]]]  # (from this step on, a curriculum's values)
    actions: list[bytes] | None = field(default_factory=list)
    earned: float = 0.0

    def add_step(self, action: np.ndarray, reward: float) -> None:
        self.earned += reward
        if self.actions is not None:
            self.actions.append(action.tobytes())
            if len(self.actions) > MAX_STEPS:
                self.actions = None

    def add_attributes(self, values: Mapping[str, float]) -> None:
        if self.actions is not None and values:
            self.attributes.append((len(self.actions), dict(values)))

    def plain(self) -> dict[str, Any]:
        actions = (
            None if self.actions is None else np.frombuffer(b"".join(self.actions), np.float32)
        )
        return vars(self) | {"actions": actions, "attributes": list(self.attributes)}
