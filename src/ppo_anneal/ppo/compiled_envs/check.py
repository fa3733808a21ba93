"""Hold a compiled class to the Python one, over a random play that both take side by side."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np

from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.masks import random_action
from ppo_anneal.envs.probe import naming_failures
from ppo_anneal.envs.random_streams import environment_keys, stream
from ppo_anneal.envs.sync_vec_env import SyncVecEnv, make_vec_env
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv, open_copies

STEPS, SECONDS = 1000, 2.0  # The play stops at either, once an episode has ended.
MOST_STEPS, MOST_SECONDS = 50_000, 30.0  # It stops at either, even if none has.
TOLERANCE = 1e-5  # of the largest size that a quantity has had; float32 rounds otherwise in Numba
ADVICE = (
    "Compiled code does integer arithmetic in 64 bits, and knows only the attributes that"
    " __init__ sets, which must draw no random numbers"
)


def check_compiled(environment: Environment) -> None:
    """Refuse the class unless it compiles, and steps as in Python to the end of an episode."""
    config, interface = environment.config, environment.interface()
    generator, largest = stream(0, "check"), dict[str, float]()
    with (
        naming_failures(config),
        closing(open_copies(environment, interface, 1, seed=1)) as compiled,
        closing(make_vec_env(environment, interface, 1, seed=0, training=False)) as python,
    ):
        assert isinstance(python, SyncVecEnv)
        instance: Any = python.sub_envs[0].env.unwrapped
        started = time.monotonic()
        for envs in (python, compiled):
            envs.set_attributes(config.attributes_at(0))
            envs.reset(environment_keys(0, "check", 1))
        for step in count():
            for name, ours, theirs in _quantities(compiled, python, instance):
                largest[name] = max(largest.get(name, 0), _size(theirs))
                _require_close(name, ours, theirs, TOLERANCE * largest[name], step)
            steps, seconds = (STEPS, SECONDS) if python.finished else (MOST_STEPS, MOST_SECONDS)
            if step >= steps or time.monotonic() - started > seconds:
                break
            compiled.states.copy_to(instance, 0)  # rounding would grow in a chaotic system
            action = random_action(interface.actions, python.action_masks[0], generator)
            for envs in (python, compiled):
                if step == STEPS // 2:
                    envs.set_attributes(config.attributes_at(1))
                envs.step(action[None])


def _quantities(
    compiled: CompiledVecEnv, python: SyncVecEnv, instance: Any
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each quantity's name, and its values compiled and in Python. Causes come first."""
    for name in compiled.states.layout.fields:
        ours, theirs = compiled.states.records[name][0], getattr(instance, name)
        if ours.dtype.names:
            for part in ours.dtype.names:
                yield f"self.{name}[{part!r}]", ours[part], theirs[part]
        else:
            yield f"self.{name}", ours, theirs
    yield "the reward", compiled.rewards[0], python.rewards[0]
    yield "terminated", compiled.terminated[0], python.terminated[0]
    yield "truncated", compiled.truncated[0], python.truncated[0]
    if python.terminated[0] or python.truncated[0]:
        yield "the observation", compiled.final_obs[0], python.final_obs[0]
    yield "the observation", compiled.observations[0], python.observations[0]
    yield "the action mask", compiled.action_masks[0], python.action_masks[0]


def _size(values: Any) -> float:
    sizes = np.abs(np.asarray(values) * 1.0)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _require_close(name: str, ours: Any, theirs: Any, tolerance: float, step: int) -> None:
    if np.all(ours == theirs):  # this is the usual case, and far quicker
        return
    theirs = np.asarray(theirs, np.result_type(ours, 1.0))  # Python's integers may be any size
    if ours.dtype.kind in "biu":
        tolerance = 0
    differs = ~np.isclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
    if not differs.any():
        return
    place = tuple(np.argwhere(differs)[0].tolist())
    advice = ADVICE
    if name == "the observation":
        advice = (
            "observe must write what gymnasium.spaces.flatten gives: a Discrete as a one-hot code,"
            " whole numbers for a Box of integers, and a Dict's parts in the order of its keys"
        )
    raise InputError(
        f"after {step} random steps, {name}{list(place) or ''} is {ours[place]:g} in compiled code"
        f" and {theirs[place]:g} in Python. {advice}"
    )
