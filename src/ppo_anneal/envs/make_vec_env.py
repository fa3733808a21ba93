"""Open one run's environments, if they step in Python."""

from typing import Any

from gymnasium.vector import VectorEnv

from ppo_anneal.envs.global_random import seed_globals
from ppo_anneal.envs.gymnasium_vec_env import GymnasiumVecEnv
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, close_env, make_env
from ppo_anneal.envs.sync_vec_env import SyncVecEnv


def make_vec_env(
    environment: Environment, interface: Interface, num_envs: int, seed: int, training: bool
) -> SyncVecEnv | GymnasiumVecEnv:
    """Make `num_envs` environments. `seed` is for constructors that use global generators.

    A vector environment has its own `num_envs`. `train_wrappers` apply only in `training`.
    """
    seed_globals(seed)
    made: list[Any] = []
    try:
        while len(made) < num_envs:
            made.append(make_env(environment.config, environment.source))
            if isinstance(made[0], VectorEnv):
                return GymnasiumVecEnv(environment, interface, made[0], training)
        return SyncVecEnv(environment, interface, made, training)
    except BaseException:
        for env in made:
            close_env(env)
        raise
