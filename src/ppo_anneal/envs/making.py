"""Make the environment that the settings name."""

import copy
import importlib
import pkgutil
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ppo_anneal.envs.adapter import GymnasiumBatch
from ppo_anneal.envs.batch import Batch
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.tasks import BATCHED
from ppo_anneal.settings.run import Env


def find_spec(env_id: str) -> EnvSpec:
    """Like `gymnasium.make`, take `module:Id`, and the newest version where none is given."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0) if versions else gymnasium.spec(name)


def make_env(settings: Env, spec: EnvSpec | None = None) -> gymnasium.Env:
    kwargs: dict[str, Any] = {"disable_env_checker": True, **copy.deepcopy(settings.kwargs)}
    env = gymnasium.make(spec or find_spec(settings.id), **kwargs)
    for wrapper in settings.wrappers:
        env = pkgutil.resolve_name(wrapper.name)(env, **copy.deepcopy(wrapper.kwargs))
    return env


def is_batched(settings: Env) -> bool:
    """Whether a batched twin behaves exactly like the environment that these settings make."""
    twin = BATCHED.get(settings.id)
    plain = not settings.kwargs and not settings.wrappers
    return twin is not None and plain and set(settings.curriculum) <= set(twin.ATTRIBUTES)


def make_batch(settings: Env, spec: EnvSpec, interface: Interface, copies: int) -> Batch:
    if is_batched(settings):
        return BATCHED[settings.id](spec.max_episode_steps)
    return GymnasiumBatch(partial(make_env, settings, spec), interface, copies)
