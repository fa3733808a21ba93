"""Try an environment before any work: make it, step it briefly, and see how it behaves."""

import copy
import hashlib
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.utils.passive_env_checker import check_obs
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.compiled_env import CompiledEnv, python_parts
from ppo_anneal.envs.contract import explain
from ppo_anneal.envs.interface import MASK, Interface, spaces_of, value_of
from ppo_anneal.envs.make_env import (
    Environment,
    Source,
    Traits,
    close_env,
    make_env,
    seed_parameter,
    wrap,
)
from ppo_anneal.envs.masks import random_action
from ppo_anneal.envs.random_streams import environment_keys, global_state, stream
from ppo_anneal.envs.sync_vec_env import make_vec_env
from ppo_anneal.envs.tasks import compiled_twin
from ppo_anneal.envs.vec_env import EnvFault
from ppo_anneal.envs.vector_packages import is_from, score_remarks
from ppo_anneal.errors import InputError, ProbeFailed, did_you_mean, install_hint

PROBE_STEPS = 48  # these are in a run's key, so their number never depends on the clock
LONGEST_PROBE, PROBE_SECONDS = 500, 2.0  # how far it goes on while no episode has ended


class Trace(NamedTuple):
    """A trace holds a random policy's steps in the first environment."""

    observations: np.ndarray
    rewards: np.ndarray  # as they are scored
    done: np.ndarray
    scored: np.ndarray  # where an episode ended for the score too, which a lost life may not
    learned_rewards: np.ndarray  # as they are above train_wrappers
    seconds: np.ndarray  # that each step took, with any reset
    used_global_random: bool
    reported_episodes: bool


def probe_environment(config: Env, source: Source) -> Traits:
    with naming_failures(config):
        traits = _look(config, source)
        if compiled_twin(config, source):
            return traits
        if traits.vector_size:
            traits = _with_vector_traits(traits, config, source)
        environment = Environment(config, source, traits)
        first = play_randomly(environment, PROBE_STEPS, at_most=LONGEST_PROBE)
        second = play_randomly(environment, len(first.rewards))
        deterministic = all(map(np.array_equal, first[:3], second[:3]))
        if deterministic:
            traits.remarks.extend(_hidden_differences(environment, first))
    if not deterministic:
        traits.remarks.append(
            "the same seed and actions gave other steps, so results cannot repeat, seeds pair less"
            " closely, and no run is reused. Draw from self.np_random, after calling"
            " super().reset(seed=seed)"
        )
    return replace(
        traits,
        deterministic=deterministic,
        uses_global_random=first.used_global_random,
        reports_episodes=first.reported_episodes,
        # The faster of two tries leaves out warming up, and most waits for a busy CPU.
        step_seconds=float(np.minimum(first.seconds, second.seconds).mean()),
        behaviour=behaviour_digest(first) if deterministic else "",
    )


def behaviour_digest(trace: Trace) -> str:
    """Digest the first steps, which shows a change in what cannot be watched, such as C code."""
    checksum = hashlib.sha256()
    for values in (trace.observations, trace.rewards, trace.done):
        checksum.update(values[:PROBE_STEPS].astype(np.float32).tobytes())
    return checksum.hexdigest()[:24]


def _hidden_differences(environment: Environment, trace: Trace) -> Iterator[str]:
    """Play again with one thing changed that should not matter, and remark on any difference."""
    steps = np.append(trace.done[:-1], True).argmax() + 1
    if environment.config.train_wrappers:
        evaluated = play_randomly(environment, int(steps), training=False)
        if not evaluated.done[:-1].any() and not np.array_equal(
            evaluated.observations, trace.observations[:steps]
        ):
            yield (
                "env.train_wrappers change what the policy observes, and evaluation runs without"
                " them. Unless that is meant, as with noise, move the wrapper to env.wrappers"
            )
    if environment.traits.in_subprocesses:
        other = play_randomly(environment, len(trace.done), global_seed=1)
        if not all(map(np.array_equal, other[:3], trace[:3])):
            yield (
                "it draws from np.random or random, and in an AsyncVectorEnv all copies get the"
                " same numbers from those. Draw from self.np_random"
            )


def play_randomly(
    environment: Environment,
    steps: int,
    seconds: float = np.inf,
    training: bool = True,
    at_most: int = 0,
    global_seed: int = 0,
) -> Trace:
    """Play random legal actions, from seeds that are always the same.

    Until an episode has ended, it goes on past `steps`: to `at_most`, or for PROBE_SECONDS.
    """
    interface, generator = environment.interface(), stream(0, "trial")
    observations, rewards, done, scored, durations = [], [], list[bool](), list[bool](), []
    learned = list[float]()
    with closing(make_vec_env(environment, interface, 1, global_seed, training)) as envs:
        before, started, earned = global_state(), time.monotonic(), 0.0

        def goes_on() -> bool:
            elapsed = time.monotonic() - started
            if len(done) < steps:
                return len(done) < 2 or elapsed < seconds
            return not any(scored) and len(done) < at_most and elapsed < PROBE_SECONDS

        envs.set_attributes(environment.config.attributes_at(0))
        envs.reset(environment_keys(0, "trial", envs.num_envs))
        while goes_on():
            observations.append(envs.observations[0].copy())
            actions = [random_action(interface.actions, m, generator) for m in envs.action_masks]
            began = time.perf_counter()
            envs.step(np.stack(actions))
            durations.append((time.perf_counter() - began) / envs.num_envs)
            ended = [episode.total_reward for episode in envs.finished if episode.env == 0]
            envs.finished.clear()
            learned.append(envs.rewards[0])
            scored.append(bool(ended))
            rewards.append(sum(ended) + envs.unfinished(0).total_reward - earned)
            earned = envs.unfinished(0).total_reward
            done.append(envs.terminated[0] | envs.truncated[0])
        traits = global_state() != before, envs.reports_episodes
    by_step = observations, rewards, done, scored, learned, durations
    return Trace._make([*map(np.array, by_step), *traits])


def _look(config: Env, source: Source) -> Traits:
    """Find out what shows without stepping."""
    env, remarks, second_instance = make_env(config, source), [], None
    try:
        interface, vector = Interface.of(env), isinstance(env, VectorEnv)
        env = wrap(env, config.train_wrappers)
        _require_same_spaces(interface, env)
        for name in config.curriculum:
            _require_number(env, name)
        paths = [part.path for part in interface.observations.parts]
        if not interface.observes_mask and any(path[:1] == (MASK,) for path in paths):
            remarks.append(f"its observation[{MASK!r}] does not fit its actions, so masks nothing")
        is_compiled = not vector and isinstance(env.unwrapped, CompiledEnv)
        if is_compiled and (parts := python_parts(env)):
            is_compiled = False
            remarks.append(f"it is a CompiledEnv, but steps in Python because of {parts[0]}")
        if not compiled_twin(config, source):
            if not vector:
                remarks += _gymnasium_remarks(env)
            if not config.max_instances:
                second_instance = _second_instance(config, source, env)
        spec = source if isinstance(source, EnvSpec) else getattr(env.unwrapped, "spec", None)
        threshold = getattr(spec, "reward_threshold", None)
    finally:
        if failure := close_env(env):
            remarks.append(failure)
    return Traits(
        interface.description,
        reward_threshold=None if threshold is None else float(threshold),
        vector_size=env.num_envs if vector else None,
        in_subprocesses=isinstance(env.unwrapped, AsyncVectorEnv),
        is_compiled=is_compiled,
        second_instance=second_instance,
        remarks=remarks,
    )


def _with_vector_traits(traits: Traits, config: Env, source: Source) -> Traits:
    """Find out how a vector environment is seeded, and whether its scores are the game's."""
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


def _require_same_spaces(interface: Interface, wrapped: Any) -> None:
    try:
        interface.require_same(Interface.of(wrapped), "env.train_wrappers")
    except InputError as error:
        raise InputError(
            f"{error}. Evaluation runs without them, so move that wrapper to env.wrappers"
        ) from None


def _require_number(env: Any, name: str) -> None:
    if not isinstance(value_of(env, name), Real | np.number):
        numeric = [key for key, held in vars(env.unwrapped).items() if isinstance(held, Real)]
        raise InputError(
            f"env.curriculum.{name} is no numeric attribute of it; {did_you_mean(name, numeric)}"
        )


def _gymnasium_remarks(env: gymnasium.Env) -> list[str]:
    """Remark on a first observation out of bounds. Another dtype, or a list, is no fault."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            observation, space = env.reset(seed=0)[0], spaces_of(env)[0]
            if isinstance(space, gymnasium.spaces.Box):
                observation = np.asarray(observation, space.dtype).reshape(space.shape)
                check_obs(observation, space, "reset")
        except Exception:  # stepping it will name the cause
            return []
    if any("not within the observation space" in str(each.message) for each in caught):
        return ["its first observation is outside the bounds of observation_space"]
    return []


def _second_instance(config: Env, source: Source, first: Any) -> str | None:
    try:
        second = make_env(config, source)
    except Exception as error:
        return explain(error)
    if second.unwrapped is first.unwrapped:
        raise InputError(
            "the function that makes the environment returns the same instance again:"
            " it must make a new one at every call"
        )
    try:
        second.reset(seed=0)
    except Exception as error:
        try:
            first.reset(seed=0)
        except Exception:  # one alone fails too, and stepping it will say why
            return None
        return explain(error)
    finally:
        close_env(second)
    return None


@contextmanager
def naming_failures(config: Env) -> Iterator[None]:
    """Turn any failure into a message that names the environment, and says what to do."""
    try:
        yield
    except ProbeFailed:
        raise
    except (InputError, EnvFault) as error:
        raise ProbeFailed(f"env.id = {config.id!r}: {error}") from error
    except (Exception, SystemExit) as error:
        raise ProbeFailed(f"env.id = {config.id!r}: {_cannot_be_made(config, error)}") from error


def _cannot_be_made(config: Env, error: BaseException) -> str:
    if isinstance(error, gymnasium.error.UnregisteredEnv):
        hint = "" if ":" in config.id else " If a module registers it, write the id as module:Id."
        return f"unknown environment. {error}{hint}"
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        for extra in ("box2d", "mujoco", "minigrid"):
            if extra in str(error).lower():
                return install_hint(extra)
    module, _, name = config.id.rpartition(":")
    if isinstance(error, ModuleNotFoundError) and error.name == module and "." not in module:
        return (
            f"there is no module {module!r}. Put a file of your own in src/user_envs/, and name it"
            f" user_envs.{module}:{name}"
        )
    given = [f"env.kwargs = {config.kwargs}"] if config.kwargs else []
    for key in ("wrappers", "train_wrappers"):
        if names := [wrapper.name for wrapper in getattr(config, key)]:
            given.append(f"env.{key} = {names}")
    context = f" with {' and '.join(given)}" if given else ""
    reason = str(error).partition(" was raised from")[0]
    return f"it cannot be made{context}: {type(error).__name__}: {reason}"
