"""Play the user's own rule, `evaluate.reference`, as an actor in place of a policy."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.contract import explain
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.make_vec_env import make_vec_env
from ppo_anneal.envs.probe import naming_failures
from ppo_anneal.envs.vec_env import VecEnv
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.rollout import Rollout
from ppo_anneal.trainers.function_task import import_function

KEY = "evaluate.reference"

Rule = Callable[[Any], Any] | str  # from an observation to an action, or that function's name


class RuleActor:
    def __init__(self, rule: Rule) -> None:
        self._rule = import_function(rule, KEY)

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, training: bool
    ) -> None:
        rollout.actions[t] = self.actions(envs)

    def actions(self, envs: VecEnv) -> np.ndarray:
        """A flat row for each copy."""
        return np.array([self._action(envs.interface, row) for row in envs.observations])

    def _action(self, interface: Interface, flat_observation: np.ndarray) -> np.ndarray:
        observation = spaces.unflatten(interface.observations.space, flat_observation.copy())
        try:
            action = self._rule(observation)
        except Exception as error:
            raise InputError(f"{KEY} {explain(error)}") from error
        try:
            return _flat_action(interface, action)
        except (ValueError, TypeError, KeyError, IndexError):
            raise InputError(
                f"{KEY} returned {action!r:.80}, which is no action of {interface.actions.space}"
            ) from None


def _flat_action(interface: Interface, action: Any) -> np.ndarray:
    """It raises for a choice that does not exist. A Box's values are clipped, as a policy's are."""
    codec = interface.actions
    (row,) = codec.encode(_as_batch(codec.space, action))
    if not np.isfinite(row).all():
        raise ValueError
    for head in codec.heads.all:
        if not head.continuous and row[head.columns].item() not in range(head.size):
            raise ValueError
    return row


def _as_batch(space: spaces.Space, action: Any) -> Any:
    """A batch of one, with nothing rounded to the space's dtype."""
    if isinstance(space, spaces.Dict):
        return {key: _as_batch(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_batch(*pair) for pair in zip(space, action, strict=True))
    return np.asarray(action, float).reshape(1, *(space.shape or ()))


def try_rule(rule: Rule, environment: Environment) -> None:
    """On the first observation of an episode, before any work starts."""
    actor, interface = RuleActor(rule), Interface(environment.traits.description)
    with closing(make_vec_env(environment, interface, 1, 0, training=False)) as envs:
        with naming_failures(environment.config):
            envs.reset([1] * envs.num_envs)
        actor.actions(envs)
