"""Make the environment that the settings name."""

import copy
import importlib
import inspect
import multiprocessing
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from ppo_anneal.config.ppo import FACTORY, Env, Named
from ppo_anneal.envs.contract import explain
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.vector_packages import as_gymnasium
from ppo_anneal.errors import InputError
from ppo_anneal.runner.workers.activity import ACTIVITY

MAIN = "__main__:"
Source = EnvSpec | Callable[..., Any]  # from Gymnasium's registry, or a Python factory


@dataclass(frozen=True)
class Traits:
    """What a short probe of the environment showed."""

    description: dict[str, Any]  # of its `Interface`
    reward_threshold: float | None = None
    vector_size: int | None = None  # its num_envs, if it is a Gymnasium VectorEnv
    in_subprocesses: bool = False  # whether it is an AsyncVectorEnv
    is_compiled: bool = False  # whether it is a CompiledEnv that nothing keeps in Python
    seeded_when_made: bool = False  # by its function's `seed`, as it ignores that of `reset`
    uses_global_random: bool = False
    reports_episodes: bool = False  # in info["episode"]
    deterministic: bool = True  # the same seed and actions gave the same steps
    second_instance: str | None = None  # why two cannot exist at once
    step_seconds: float = 0.0
    behaviour: str = ""  # a digest of its first steps, if they repeat
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Environment:
    """All that a worker needs to make a run's environments."""

    config: Env
    source: Source
    traits: Traits

    def interface(self) -> Interface:
        """Return a new interface for it, in which no action is scaled."""
        return Interface(self.traits.description)


def find_spec(env_id: str) -> EnvSpec:
    """Like `gymnasium.make`, take `module:Id`, and the newest version where none is given."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    spec = max(versions, key=lambda spec: spec.version or 0) if versions else gymnasium.spec(name)
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith(MAIN):
        return replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
    return spec


def main_objects(config: Env) -> dict[str, Any]:
    """Find the wrappers that a script or a notebook defines, which a worker cannot import."""
    names = [each.name for each in (*config.wrappers, *config.train_wrappers)]
    found = {name.removeprefix(MAIN) for name in names if name.startswith(MAIN)}
    return {name: pkgutil.resolve_name(MAIN + name) for name in sorted(found)}


def make_env(config: Env, source: Source, **more_kwargs: Any) -> Any:
    """Make the environment under its `wrappers`, which is the task as it is scored."""
    kwargs = copy.deepcopy(config.kwargs) | more_kwargs
    seed = seed_parameter(config, source)
    if seed and seed.default is seed.empty:
        kwargs.setdefault("seed", 0)
    ACTIVITY.enter(ACTIVITY.CONSTRUCTOR)
    try:
        with _allowing_subprocesses():
            return wrap(_make_bare(config, source, kwargs), config.wrappers)
    finally:
        ACTIVITY.leave()


def seed_parameter(config: Env, source: Source) -> inspect.Parameter | None:
    """Find the parameter `seed` of a factory or vector entry point, unless the user fills it."""
    function: Any = source
    if isinstance(source, EnvSpec):
        function = source.vector_entry_point
        if not config.vector or function is None or "seed" in source.kwargs:
            return None
        if isinstance(function, str):
            function = load_env_creator(function)
    if "seed" in config.kwargs:
        return None
    return inspect.signature(function).parameters.get("seed")


@contextmanager
def _allowing_subprocesses() -> Iterator[None]:
    """Let a daemon, such as a Dask worker, start the processes of an AsyncVectorEnv."""
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon


def _make_bare(config: Env, source: Source, kwargs: dict[str, Any]) -> Any:
    if isinstance(source, EnvSpec) and config.vector:
        if source.vector_entry_point is None:
            raise InputError("env.vector is true, but it is registered with no vector_entry_point")
        return gymnasium.make_vec(source, config.num_envs, "vector_entry_point", **kwargs)
    if isinstance(source, EnvSpec):
        return gymnasium.make(source, **{"disable_env_checker": True, **kwargs})
    limit = kwargs.pop("max_episode_steps", None)
    if "num_envs" in inspect.signature(source).parameters:
        kwargs.setdefault("num_envs", config.num_envs)
    env = as_gymnasium(source(**kwargs))
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(f"the function returned {env!r:.60}, not a Gymnasium Env or VectorEnv")
    if not isinstance(env, VectorEnv) and env.unwrapped.spec is None:  # as `gymnasium.make` would
        env.unwrapped.spec = EnvSpec(FACTORY, max_episode_steps=limit)
    if limit and isinstance(env, VectorEnv):
        raise InputError("a vector environment needs its time limit inside the function")
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def wrap(env: Any, wrappers: Iterable[Named]) -> Any:
    is_vector = isinstance(env, VectorEnv)
    for wrapper in wrappers:
        kind = pkgutil.resolve_name(wrapper.name)
        single = isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper)
        if single and is_vector:
            raise InputError(
                f"{wrapper.name} wraps a single environment, and this is a vector one: use a"
                " wrapper from gymnasium.wrappers.vector"
            )
        if isinstance(kind, type) and issubclass(kind, VectorWrapper) and not is_vector:
            raise InputError(
                f"{wrapper.name} wraps a vector environment, and this is a single one, as it always"
                " is for play and record: give env.wrappers that wrap a single one"
            )
        env = kind(env, **_arguments(kind, wrapper.kwargs))
    return env


def _arguments(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Copy `kwargs`, and turn a list into an array where the annotation asks for one."""
    arguments = copy.deepcopy(kwargs)
    for name, parameter in inspect.signature(function).parameters.items():
        wants_array = "ndarray" in str(parameter.annotation).lower()
        if wants_array and isinstance(arguments.get(name), list):
            array = np.array(arguments[name])
            arguments[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
    return arguments


def close_env(env: Any) -> str | None:
    """Close it, and return what went wrong. The results are in, so that is no reason to fail."""
    ACTIVITY.enter(ACTIVITY.CLOSE)
    try:
        env.close()
    except Exception as error:
        return f"its close() {explain(error)}. Results are unaffected"
    finally:
        ACTIVITY.leave()
    return None
