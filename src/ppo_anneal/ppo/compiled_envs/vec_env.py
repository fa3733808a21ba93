"""The copies of a `CompiledEnv` as a `VecEnv`. From the same seeds, they step as in Python."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.compiled_env import CompiledEnv, action_type, has_masks, time_limit
from ppo_anneal.envs.contract import explain, unpack_step
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, close_env, make_env
from ppo_anneal.envs.random_streams import episode_seed, seed_globals
from ppo_anneal.envs.tasks import compiled_twin
from ppo_anneal.envs.vec_env import EnvFault, Episode, VecEnv
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.compiled_envs.compiler import compile_class
from ppo_anneal.ppo.compiled_envs.integers import take_integer_fault
from ppo_anneal.ppo.compiled_envs.rng_type import drawing_functions
from ppo_anneal.ppo.compiled_envs.state import States
from ppo_anneal.ppo.kernels import pcg64, stepping
from ppo_anneal.ppo.kernels.stepping import INFO, LENGTH, METRICS, NO_FAULT, RETURN
from ppo_anneal.runner.workers.activity import ACTIVITY

SAVED = ("episodes", "generators", "tallies", "observations", "action_masks")


class CompiledVecEnv(VecEnv):
    """Copies that step in compiled code. `env` gives each its first state, and explains errors."""

    def __init__(
        self,
        env: CompiledEnv,
        config: Env,
        most_steps: int | None,
        interface: Interface,
        num_envs: int,
    ) -> None:
        super().__init__(interface, num_envs)
        self.env, self.metrics, self.gave_masks = env, config.metrics, has_masks(env)
        for key in config.metrics:
            if key not in env.info_keys:
                raise InputError(f"env.metrics names {key!r}: add that attribute to its info_keys")
        ramped = {name: int if ramp.integer else float for name, ramp in config.curriculum.items()}
        function, layout = compile_class(env, interface, ramped)
        self.states, self.everyone = States(layout, env, num_envs), np.ones(num_envs, bool)

        action, outcome = np.zeros(interface.heads.columns), np.zeros(INFO + len(env.info_keys))
        choices = interface.mask_reader.logits
        self._legal = np.ones((interface.heads.mask_shape[0], len(choices)), bool)
        generators = np.zeros((num_envs, pcg64.WORDS), np.uint64)
        drawing = [each.address for each in drawing_functions()]
        addresses = []
        for index in range(num_envs):
            buffers = (self.states.records[index:], generators[index], action)
            buffers += (self.observations[index], self._legal, outcome)  # type: ignore[assignment]
            addresses.append([buffer.ctypes.data for buffer in buffers] + drawing)
        is_whole = action_type(env.action_space) is np.int64
        tallies = np.zeros((num_envs, METRICS + 2 * len(env.info_keys)))
        self.copies = stepping.EnvArrays(
            function=function.address,
            addresses=np.array(addresses, np.uint64),
            action=action,
            whole_action=action.view(np.int64) if is_whole else np.zeros(0, np.int64),
            outcome=outcome,
            legal=self._legal if has_masks(env) else self._legal[:0],
            decoding=_decoding(interface),
            choice_outputs=choices,
            mask_features=interface.forbidden_by_zeros(),
            time_limit=most_steps or 2**62,
            keys=np.zeros(num_envs, np.uint64),
            episodes=np.zeros(num_envs, np.int64),
            generators=generators,
            tallies=tallies,
            ended_tallies=tallies.copy(),
            ended_envs=np.zeros(num_envs, np.int64),
            ended_count=np.zeros(1, np.int64),
            observations=self.observations,
            action_masks=self.action_masks,
            rewards=self.rewards,
            terminated=self.terminated,
            truncated=self.truncated,
            final_obs=self.final_obs,
        )

    def reset(self, keys: Sequence[int]) -> None:
        self.copies.keys[: len(keys)], self.copies.episodes[:] = keys, 0
        with self.stepping(0, ACTIVITY.RESET):
            for index in range(len(keys)):
                if not stepping.begin_episode(self.copies, index):
                    self.restore(self._before)
                    raise self._explain(index, None)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> None:
        live = self.everyone if live is None else live
        if actions.shape != (self.num_envs, len(self.copies.action)) or len(live) != self.num_envs:
            raise ValueError(f"actions of shape {actions.shape} for {self.num_envs} environments")
        with self.stepping(1):
            failed = stepping.step(self.copies, actions, live)
        if failed != NO_FAULT:
            raise self.fault(failed, actions[None], live)

    @contextmanager
    def stepping(self, steps: int, activity: int = ACTIVITY.STEP) -> Iterator[None]:
        """Wrap a kernel that takes so many steps, and then collect the episodes that ended."""
        if len(self.copies.ended_envs) < (room := steps * self.num_envs):
            self.copies = self.copies._replace(
                ended_tallies=np.zeros((room, self.copies.tallies.shape[1])),
                ended_envs=np.zeros(room, np.int64),
            )
        copies, self._before = self.copies, self.state()
        copies.ended_count[0] = 0
        ACTIVITY.enter(activity)
        try:
            yield
        finally:
            ACTIVITY.leave()
        if count := copies.ended_count[0]:
            ended = copies.ended_envs[:count].tolist(), copies.ended_tallies[:count].tolist()
            self.finished += map(self._episode, *ended)

    def unfinished(self, env: int) -> Episode:
        return self._episode(env, self.copies.tallies[env].tolist())

    def running_lengths(self) -> list[int]:
        return self.copies.tallies[:, LENGTH].tolist()

    def _episode(self, env: int, tally: list[float]) -> Episode:
        length, metrics = int(tally[LENGTH]), dict[str, float]()
        if not length:
            return Episode(env, 0.0, 0, metrics)
        for key, kind in self.metrics.items():
            total, last = tally[METRICS + 2 * self.env.info_keys.index(key) :][:2]
            value = {"sum": total, "mean": total / length, "last": last}[kind]
            if math.isinf(value):
                raise EnvFault(env, f"the {key} in its info is {value}: it must be finite")
            if not math.isnan(value):
                metrics[key] = value
        return Episode(env, tally[RETURN], length, metrics)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.states.records[name] = value

    def state(self) -> dict[str, Any]:
        saved = {name: getattr(self.copies, name).copy() for name in SAVED}
        saved["generators"] = saved["generators"].view(np.int64)  # which a checkpoint can hold
        return saved | {"states": self.states.as_bytes().copy()}

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        for name in SAVED:
            array = getattr(self.copies, name)
            array[:] = state[name].view(array.dtype)
        self.states.load(state["states"])
        return self.everyone

    def close(self) -> None:
        close_env(self.env)

    def fault(self, env: int, actions: np.ndarray, live: np.ndarray) -> EnvFault:
        """Say why that copy failed, at the last of the steps that the latest kernel took."""
        self.restore(self._before)
        self.copies.ended_count[0] = 0
        for earlier in actions[:-1]:
            stepping.step(self.copies, earlier, live)
        return self._explain(env, actions[-1])

    def _explain(self, env: int, actions: np.ndarray | None) -> EnvFault:
        """Take a failed step or reset again in Python, whose errors name their line."""
        instance, copies, codec = self.env, self.copies, self.interface.observations
        episode, ends = int(copies.episodes[env]), True
        if integer_fault := take_integer_fault():
            return EnvFault(env, f"in compiled code, {integer_fault}")
        self.states.copy_to(instance, env)
        try:
            if actions is not None:
                instance.np_random = pcg64.as_numpy(copies.generators[env])
                result = unpack_step(instance.step(self.interface.actions.decode(actions)[env]))
                codec.write(result[0], self.observations[env])
                self.require_finite(self.observations)
                episode += 1
                ends = any(result[2:4]) or copies.tallies[env, LENGTH] + 1 >= copies.time_limit
            if ends:
                observation, _ = instance.reset(seed=episode_seed(int(copies.keys[env]), episode))
                codec.write(observation, self.observations[env])
                self.require_finite(self.observations)
        except EnvFault as fault:
            return fault
        except Exception as error:
            return EnvFault(env, explain(error))
        return EnvFault(
            env,
            "its compiled code raised an error that it does not raise in Python. Dividing an"
            " array's entry by zero does that",
        )


def _decoding(interface: Interface) -> np.ndarray:
    codec, rules = interface.actions, np.zeros(interface.heads.columns, stepping.DECODING)
    for name in ("offset", "scale", "low", "high", "is_whole"):
        rules[name] = getattr(codec, name)
    rules["offset"] += codec.starts
    for leaf in codec.leaves:
        rules["is_single"][leaf.columns] = leaf.space.dtype == np.float32
    return rules


def open_copies(
    environment: Environment, interface: Interface, num_envs: int, seed: int
) -> CompiledVecEnv:
    """Open copies of the user's own `CompiledEnv`, or of a classic task's compiled twin."""
    config, source = environment.config, environment.source
    if twin := compiled_twin(config, source):
        assert isinstance(source, EnvSpec)
        return CompiledVecEnv(twin, config, source.max_episode_steps, interface, num_envs)
    seed_globals(seed)
    env = make_env(config, source)
    return CompiledVecEnv(env.unwrapped, config, time_limit(env), interface, num_envs)
