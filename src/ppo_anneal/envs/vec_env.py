"""What the trainer needs from the `num_envs` environments of one run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.envs.interface import Interface


class Episode(NamedTuple):
    """A finished episode, scored on the user's terms."""

    env: int  # the index of the environment that played it
    total_reward: float
    length: int
    metrics: Mapping[str, float]  # by key of `info`


class EnvFault(Exception):
    """An environment misbehaved. `env` is its index, where one is to blame."""

    def __init__(self, env: int | None, what: str) -> None:
        super().__init__(what)
        self.env = env
        self.step = 0  # the caller that counts steps fills it in


class VecEnv:
    """Arrays are [num_envs, ...], and every step overwrites them.

    An environment is reset in the step that ends its episode, unless `autoreset_step` is an array.
    """

    gave_masks = False  # whether `info` or `action_masks()` has given one
    tallies: Sequence[Any] = ()  # each environment's `Tally`, if it steps in Python
    autoreset_step: np.ndarray | None = None  # True where the next step will only be a reset

    def __init__(self, interface: Interface, num_envs: int) -> None:
        self.interface, self.num_envs = interface, num_envs
        self.observations = np.zeros((num_envs, interface.features), np.float32)
        self.action_masks = np.ones((num_envs, *interface.heads.mask_shape), bool)
        self.rewards = np.zeros(num_envs)
        self.terminated, self.truncated = np.zeros((2, num_envs), bool)
        self.final_obs = self.observations.copy()  # where an episode was, as it ended
        self.finished: list[Episode] = []  # whoever reads it empties it

    @property
    def reports_episodes(self) -> bool:
        """Say whether `info["episode"]` gives returns. If so, every tally waits for it."""
        return any(tally.reports_episodes for tally in self.tallies)

    @reports_episodes.setter
    def reports_episodes(self, known: bool) -> None:
        for tally in self.tallies:
            tally.reports_episodes |= known

    def take_cut_episodes(self) -> int:
        """Count the episodes that `train_wrappers` have ended since the last call."""
        count = sum(tally.cut_episodes for tally in self.tallies)
        for tally in self.tallies:
            tally.cut_episodes = 0
        return count

    def reset(self, keys: Sequence[int]) -> None:
        """Start each environment on the stream of episodes that its key names."""
        raise NotImplementedError

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> None:
        """Take flat actions, [num_envs, columns]. Those that are not `live` may be skipped."""
        raise NotImplementedError

    def unfinished(self, env: int) -> Episode:
        """Return that environment's current episode, so far."""
        return self.tallies[env].so_far()

    def running_lengths(self) -> list[int]:
        return [self.unfinished(env).length for env in range(self.num_envs)]

    def set_attributes(self, values: Mapping[str, float]) -> None:
        """Follow a curriculum."""
        raise NotImplementedError

    def begin_rollout(self, seed: int) -> None:
        """Make anything that draws from a global generator repeat."""

    def state(self) -> Any:
        """Return plain data and arrays from which `restore` continues the episodes."""

    def restore(self, state: Any) -> np.ndarray:
        """Go on from `state`, after a `reset`. It returns where that worked exactly."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what the environments hold."""

    def require_finite(self, observations: np.ndarray) -> None:
        if math.isfinite(np.vdot(observations, observations)):  # the quick way to look at all
            return
        broken = np.argwhere(~np.isfinite(observations)).tolist()
        if broken:
            env, column = broken[0]
            name = self.interface.observations.name_of(column)
            raise EnvFault(env, f"its {name} is {observations[env, column]}")
