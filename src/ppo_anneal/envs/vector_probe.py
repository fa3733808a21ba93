"""What must be known of a vector environment before it trains: how it is seeded and scored."""

import copy
from dataclasses import replace
from typing import Any

from gymnasium.utils.env_checker import data_equivalence

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.make_env import Source, Traits, close_env, make_env, seed_parameter
from ppo_anneal.envs.vector_packages import is_from, score_remarks


def with_vector_traits(traits: Traits, config: Env, source: Source) -> Traits:
    env = make_env(config, source)
    try:
        remarks = [*traits.remarks, *score_remarks(env)]
        first, again = _start_of(env, seed=1), _start_of(env, seed=1)
        is_envpool = is_from("envpool", env.unwrapped)  # some of its tasks always start alike
    finally:
        close_env(env)
    if not is_envpool and data_equivalence(first, again, exact=True):
        return replace(traits, remarks=remarks)
    if seed_parameter(config, source):
        return replace(traits, remarks=remarks, seeded_when_made=True)

    env = make_env(config, source)
    try:
        under_another_seed = _start_of(env, seed=2)
    finally:
        close_env(env)
    if data_equivalence(first, under_another_seed, exact=True):
        remarks.append(
            "it ignores reset(seed=), so every seed and the held-out episodes share their starts."
            " Give the function that makes it a parameter `seed`, which env.kwargs leaves open, as"
            " in `lambda num_envs, seed: envpool.make_gymnasium(task, num_envs=num_envs,"
            " seed=seed)`"
        )
    return replace(traits, remarks=remarks)


def _start_of(env: Any, seed: int) -> Any:
    return copy.deepcopy(env.reset(seed=seed)[0])
