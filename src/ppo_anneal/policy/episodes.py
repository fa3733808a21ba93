"""Play whole episodes in one environment, in this process, for `record` and `play`."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.contract import explain, unpack_reset
from ppo_anneal.envs.episode_scores import Scorekeeper, Tally
from ppo_anneal.envs.interface import MASK, Interface, attribute
from ppo_anneal.envs.make_env import close_env, find_spec, make_env
from ppo_anneal.envs.masks import random_action
from ppo_anneal.envs.probe import naming_failures
from ppo_anneal.envs.random_streams import seed_globals, stream
from ppo_anneal.envs.vec_env import Episode
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.ppo.phases.reference import Rule


class RandomPolicy:
    """This policy acts uniformly over the legal choices, and within any bounds of a Box."""

    def __init__(self, interface: Interface, seed: int) -> None:
        self._interface, self._generator = interface, stream(seed, "random policy")

    def reset(self, seed: int | None = None) -> None:
        """It remembers nothing."""

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        codec, legal = self._interface.actions, np.ones(self._interface.heads.mask_shape, bool)
        self._interface.read_mask(observation, action_mask, legal)
        return codec.decode(random_action(codec, legal, self._generator)[None])[0]


class RulePolicy:
    """This policy acts by the user's rule, which sees and gives the same as in evaluation."""

    def __init__(self, rule: Rule, playground: "Playground") -> None:
        self._rule, self._interface, self._env = rule, playground.interface, playground.env.env
        self._interface.adopt_space(self._env)

    def reset(self, seed: int) -> None:
        seed_globals(seed)  # the rule may draw from them

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        flat = self._interface.observations.flatten(observation)
        action = self._rule.action(self._interface, flat, self._env)
        return self._interface.actions.decode(action[None])[0]


@dataclass
class Played:
    """One episode as training sees it. There is one more observation and mask than action."""

    observations: list[Any]
    masks: list[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False


class Playground:
    """One environment under its wrappers, at the end of its curriculum."""

    def __init__(self, config: Env, env: Any) -> None:
        self.config, self.interface = config, Interface.of(env)
        self.finished: list[Episode] = []  # scored as in evaluation
        self.env = Scorekeeper(env, Tally(0, config.metrics, self.finished))
        self._episodes = 0
        for name, value in config.attributes_at(1.0).items():
            env.set_wrapper_attr(name, value)

    def play(
        self, policy: Any, seed: int, limit: int, each_step: Callable[[], object] = int
    ) -> Played:
        played = Played([], [])
        try:
            observation, info = unpack_reset(self.env.reset(seed=seed))
            policy.reset(seed)
            ask = attribute(self.env, "action_masks")
            while True:
                if not np.isfinite(self.interface.observations.flatten(observation)).all():
                    raise InputError("its observation is not finite")
                over = played.terminated or played.truncated or len(played.rewards) == limit
                mask = None if over else info.get(MASK)
                if mask is None and callable(ask) and not over:
                    mask = ask()
                played.observations.append(copy.deepcopy(observation))
                played.masks.append(copy.deepcopy(mask))
                each_step()
                if over:
                    break
                action = policy.act(observation, action_mask=mask)
                played.actions.append(copy.deepcopy(action))
                result = self.env.step(action)
                observation, reward, played.terminated, played.truncated, info = result
                played.rewards.append(reward)
        except Exception as error:
            raise RunError(
                f"the environment {self.config.id} failed in episode {self._episodes}, at step"
                f" {len(played.actions)}: {explain(error)}"
            ) from error
        self._episodes += 1
        return played


@contextmanager
def open_playground(config: Env, **kwargs: Any) -> Iterator[Playground]:
    """Make the environment, in its single form if it also has a vector one."""
    with naming_failures(config):
        source = find_spec(config.id)
        env = make_env(config.model_copy(update={"vector": False}), source, **kwargs)
    try:
        with naming_failures(config):
            if isinstance(env, VectorEnv):
                raise InputError("this command needs a single environment, not a vector one")
            playground = Playground(config, env)
        yield playground
    finally:
        close_env(env)
