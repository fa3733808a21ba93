"""All that a policy must know of its environment: what it sees and how it acts."""

import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.actions import ActionCodec
from ppo_anneal.envs.masks import MaskReader
from ppo_anneal.envs.spaces import describe, is_custom, rebuild
from ppo_anneal.settings.errors import InputError


def attribute(env: gymnasium.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


class Interface:
    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.observation_space = rebuild(description["observations"])
        self.features = spaces.flatdim(self.observation_space)
        table = description["heads_used"]
        self.actions = ActionCodec(
            rebuild(description["actions"]), description["operation_head"], table and dict(table)
        )
        self.heads = self.actions.heads
        self.mask_reader = MaskReader(self.actions)

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Interface":
        try:
            features = spaces.flatdim(env.observation_space)
        except (ValueError, NotImplementedError):
            features = 0
        if not features:
            raise InputError(
                f"the observation space {env.observation_space} is not supported:"
                " Gymnasium cannot flatten it to a vector"
            )
        operation_head, table = attribute(env, "operation_head"), attribute(env, "heads_used")
        ActionCodec(env.action_space, operation_head, table)  # refuses by name what it cannot use
        description = {
            "observations": describe(env.observation_space, bounds=False),
            "actions": describe(env.action_space, bounds=True),
            "operation_head": operation_head,
            "heads_used": table and sorted([int(op), sorted(row)] for op, row in table.items()),
        }
        interface = cls(json.loads(json.dumps(description)))
        if is_custom(description["observations"]):
            interface.observation_space = env.observation_space
        return interface

    def flatten(self, observation: Any) -> np.ndarray:
        if not isinstance(self.observation_space, spaces.Box):
            observation = spaces.flatten(self.observation_space, observation)
        return np.asarray(observation).reshape(self.features)

    def require_same(self, stored: "Interface", source: str) -> None:
        """Refuse a policy that was made for other heads or observations than these."""
        for part in self.description:
            if stored.description[part] != self.description[part]:
                raise InputError(
                    f"{source} does not match the environment: they differ in {part}."
                    f" It has {stored._summary()}; the environment has {self._summary()}"
                )

    def _summary(self) -> str:
        heads = ", ".join(f"{head.name} ({head.size})" for head in self.heads.all)
        return f"{self.features} observed features and the heads {heads}"
