"""The base class of environments that step in compiled code. See docs/compiled-environments.md."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ppo_anneal.envs.interface import MASK, Interface
from ppo_anneal.envs.spaces import leaves, part_at


class CompiledEnv(gymnasium.Env):
    """A Gymnasium environment, written in plain Python, that our PPO steps in compiled code.

    Set the two spaces, and define `begin`, `advance` and `observe`. The numbers and NumPy arrays
    that `__init__` sets are the state. Training compiles those methods, with all that they call.
    Everywhere else, this is an ordinary Gymnasium environment.

    Example:
        class Corridor(ppo_anneal.CompiledEnv):
            observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Discrete(2)

            def __init__(self):
                self.place = 0

            def begin(self, rng):
                self.place = rng.integers(5)

            def advance(self, action, rng):
                self.place += action[0]
                return -1.0, self.place == 10

            def observe(self, out):
                out[0] = self.place
    """

    info_keys: tuple[str, ...] = ()  # numeric attributes that each step's `info` reports

    def begin(self, rng: np.random.Generator) -> None:
        """Put the state at the start of an episode.

        Args:
            rng: The source of all random numbers, which is seeded for this episode.
        """
        raise NotImplementedError("a CompiledEnv needs the method begin(self, rng)")

    def advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[Any, ...]:
        """Take a step, and return (reward, terminated) or (reward, terminated, truncated).

        Args:
            action: A flat array in the action space's own units, with one entry for a Discrete.
                It holds integers, or floats if the space has a Box.
            rng: The generator that `begin` was given.
        """
        raise NotImplementedError("a CompiledEnv needs the method advance(self, action, rng)")

    def observe(self, out: np.ndarray) -> None:
        """Write the observation.

        Args:
            out: An array of zeros to fill, laid out as by `gymnasium.spaces.flatten`.
        """
        raise NotImplementedError("a CompiledEnv needs the method observe(self, out)")

    def mask_actions(self, out: np.ndarray) -> None:
        """Set the illegal choices to False. Without this method, all choices are legal.

        Args:
            out: An array of True, with all choices, head after head. With an `operation_head`, it
                has one such row for each operation.
        """

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.begin(self.np_random)
        return self._observation(), self._mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = [np.ravel(part_at(action, path)) for path, _ in leaves(self.action_space)]
        outcome = self.advance(np.concatenate(parts).astype(self._action_type), self.np_random)
        if not isinstance(outcome, tuple) or len(outcome) not in (2, 3):
            raise TypeError(f"advance must return (reward, terminated), not {outcome!r:.60}")
        terminated, truncated = bool(outcome[1]), any(outcome[2:])
        observation = self._observation()
        info = {} if terminated or truncated else self._mask_info()
        info |= {key: getattr(self, key) for key in self.info_keys}
        return observation, float(outcome[0]), terminated, truncated, info

    def action_masks(self) -> np.ndarray | None:
        """Return the legal choices as sb3-contrib asks for them, or None if there is no mask."""
        if not has_masks(self):
            return None
        legal = np.ones(self._mask_shape, bool)
        self.mask_actions(legal)
        return legal

    def _mask_info(self) -> dict[str, Any]:
        return {MASK: self.action_masks()} if has_masks(self) else {}

    def _observation(self) -> Any:
        flat = np.zeros(self._features, np.float32)
        self.observe(flat)
        return spaces.unflatten(self.observation_space, flat)

    @cached_property
    def _features(self) -> int:
        return spaces.flatdim(self.observation_space)

    @cached_property
    def _action_type(self) -> type:
        return action_type(self.action_space)

    @cached_property
    def _mask_shape(self) -> tuple[int, ...]:
        return mask_shape(Interface.of(self))


def has_masks(env: CompiledEnv) -> bool:
    return type(env).mask_actions is not CompiledEnv.mask_actions


def action_type(space: spaces.Space) -> type:
    has_box = any(isinstance(part, spaces.Box) for _, part in leaves(space))
    return np.float64 if has_box else np.int64


def mask_shape(interface: Interface) -> tuple[int, ...]:
    """Return the shape of the array that `mask_actions` fills."""
    operations, choices = len(interface.heads.table), len(interface.mask_reader.logits)
    return (operations, choices) if operations else (choices,)


def python_parts(env: gymnasium.Env) -> list[str]:
    """List the wrappers and overridden methods that keep a `CompiledEnv` in Python."""
    kind = type(env.unwrapped)
    parts = [
        f"its own {name}()"
        for name in ("reset", "step")
        if getattr(kind, name) is not getattr(CompiledEnv, name)
    ]
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
            parts.append(f"the wrapper {type(env).__name__}")
        env = env.env
    return parts


def time_limit(env: gymnasium.Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
