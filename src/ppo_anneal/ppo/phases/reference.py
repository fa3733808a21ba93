"""The user's own rule, `evaluate.reference`, which acts in place of a policy."""

import inspect
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.contract import explain
from ppo_anneal.envs.gymnasium_vec_env import GymnasiumVecEnv
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.probe import naming_failures
from ppo_anneal.envs.sync_vec_env import SyncVecEnv, make_vec_env
from ppo_anneal.envs.vec_env import VecEnv
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.rollout import Live, Rollout
from ppo_anneal.trainers.function_task import import_function

KEY = "evaluate.reference"

Function = Callable[..., Any] | str  # the user's function, or its name as module:function


class EveryLayer(gymnasium.Wrapper):
    """The environment as a rule gets it: it has the attributes of all its wrappers and its core."""

    def __getattr__(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)


class Rule:
    """This calls `function(observation)` or `function(observation, env)`, and checks the action."""

    def __init__(self, function: Function) -> None:
        self._function = import_function(function, KEY)
        self.takes_env = _takes_env(self._function)

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, live: Live
    ) -> None:
        rollout.actions[t] = self.actions(envs, live)

    def actions(self, envs: VecEnv, live: Live = None) -> np.ndarray:
        """Return a flat action for each copy. The rule is asked only about those that will step."""
        if isinstance(envs, GymnasiumVecEnv):
            live = None
            if self.takes_env:
                raise InputError(
                    f"{KEY} takes the environment, but a vector environment has none for each"
                    " copy: let the rule take only the observation, or set env.vector to false"
                )
        actions = np.zeros((envs.num_envs, envs.interface.heads.columns))
        for index in range(envs.num_envs):
            if live is None or live[index]:
                env = envs.sub_envs[index].scorekeeper.env if isinstance(envs, SyncVecEnv) else None
                actions[index] = self.action(envs.interface, envs.observations[index], env)
        return actions

    def action(self, interface: Interface, flat_observation: np.ndarray, env: Any) -> np.ndarray:
        """Return the flat action for one flat observation of `env`."""
        arguments = [spaces.unflatten(interface.observations.space, flat_observation.copy())]
        if self.takes_env:
            arguments.append(EveryLayer(env))
        try:
            action = self._function(*arguments)
        except Exception as error:
            raise InputError(f"{KEY} {explain(error)}") from error
        try:
            return _flat_action(interface, action)
        except (ValueError, TypeError, KeyError, IndexError):
            raise InputError(
                f"{KEY} returned {action!r:.80}, which is no action of {interface.actions.space}"
            ) from None


def _takes_env(function: Callable[..., Any]) -> bool:
    """Say whether it has a second parameter that has no default, or is named `env`."""
    try:
        second = list(inspect.signature(function).parameters.values())[1]
    except (IndexError, ValueError):  # a built-in function may have no signature
        return False
    if second.kind not in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD):
        return False
    return second.default is second.empty or second.name == "env"


def _flat_action(interface: Interface, action: Any) -> np.ndarray:
    """Flatten an action, or refuse a choice that does not exist. A Box is clipped later."""
    codec = interface.actions
    (row,) = codec.encode(_as_batch(codec.space, action))
    if not np.isfinite(row).all():
        raise ValueError
    for head in codec.heads.all:
        if not head.continuous and row[head.columns].item() not in range(head.size):
            raise ValueError
    return row


def _as_batch(space: spaces.Space, action: Any) -> Any:
    """Return the action as a batch of one, with nothing rounded to the space's dtype."""
    if isinstance(space, spaces.Dict):
        return {key: _as_batch(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_batch(*pair) for pair in zip(space, action, strict=True))
    return np.asarray(action, float).reshape(1, *(space.shape or ()))


def try_rule(function: Function, environment: Environment) -> None:
    """Ask the rule for an episode's first action, so that a broken one fails before any work."""
    rule, interface = Rule(function), environment.interface()
    with closing(make_vec_env(environment, interface, 1, 0, training=False)) as envs:
        with naming_failures(environment.config):
            envs.reset([1] * envs.num_envs)
        rule.actions(envs)
